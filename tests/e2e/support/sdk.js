// E2B's published SDK: the newest release, or under Node 20 the last one that runs there.
export const sdkPackage = parseInt(process.versions.node) >= 22 ? 'e2b' : 'e2b-node20'
export const e2b = await import(sdkPackage)
export const { Sandbox, Secret } = e2b
