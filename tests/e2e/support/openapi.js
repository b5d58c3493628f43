// Checks traffic against docs/openapi.json. api() in http.js brings every call of Space's API here.
import assert from 'node:assert/strict'
import fs from 'node:fs'

import Ajv from 'ajv/dist/2020.js'

const JSON_SCHEMA = 'content/application~1json/schema'
const JSON_LINES = 'application/x-ndjson'
const UNKNOWN_ROUTE = /^Space does not support/

const document = JSON.parse(fs.readFileSync(`${import.meta.dirname}/../../../docs/openapi.json`))
const ajv = new Ajv({
  strictRequired: false,
  formats: { 'date-time': /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z$/ },
})
ajv.addVocabulary(Object.keys(document)).addSchema(document, 'api')

/** Each has `method`, `path`, the document's members, and `succeeded` once a call of it has. */
export const operations = Object.entries(document.paths).flatMap(([path, item]) =>
  Object.entries(item)
    .filter(([key]) => key !== 'parameters')
    .map(([key, operation]) => ({
      ...operation,
      method: key.toUpperCase(),
      path,
      pattern: new RegExp(`^${path.replace(/\{\w+\}/, '[^/]+')}$`),
      pointer: `#/paths/${encodeURIComponent(path.replaceAll('/', '~1'))}/${key}`,
    })),
)

/** The operations with this tag, or with none, that have had no success in this process. */
export function untried(tag) {
  const left = operations.filter((one) => one.tags?.[0] === tag && !one.succeeded)
  return left.map((one) => one.operationId)
}

/** What is wrong with `value` as the content at `pointer`, if anything. */
function fault(pointer, value) {
  const validate = ajv.getSchema(`api${pointer}/${JSON_SCHEMA}`)
  return validate(value) ? undefined : ajv.errorsText(validate.errors)
}

function requestFault({ requestBody, pointer }, value) {
  if (value === undefined) return requestBody?.required ? 'the body is missing' : undefined
  return requestBody ? fault(`${pointer}/requestBody`, value) : 'it takes no body'
}

/** The server must refuse the requests that the document rules out, and only those. */
export function assertDescribed(method, path, value, response) {
  const { status, text } = response
  const call = `${method} ${path} with ${JSON.stringify(value)} gave ${status} ${text}`
  const operation = operations.find((one) => one.method === method && one.pattern.test(path))
  const unknown = status >= 400 && UNKNOWN_ROUTE.test(response.json().message)
  assert.equal(unknown, !operation, `the server and the document differ on the route: ${call}`)
  if (unknown) return

  const problem = requestFault(operation, value)
  assert(problem ? status >= 400 : status !== 400, `${problem ?? 'it is valid'}, but ${call}`)

  const described = operation.responses[status]
  assert(described, `the status is not described: ${call}`)
  if (described.content?.[JSON_LINES]) assert.equal(response.headers['content-type'], JSON_LINES)
  else if (described.$ref || described.content) {
    assert.match(response.headers['content-type'], /^application\/json/)
    const pointer = described.$ref ?? `${operation.pointer}/responses/${status}`
    assert.ifError(fault(pointer, response.json())?.concat(`: ${call}`))
  } else assert.equal(text, '')
  operation.succeeded ||= status < 300
}
