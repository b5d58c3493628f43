import js from '@eslint/js'
import stylistic from '@stylistic/eslint-plugin'
import globals from 'globals'

export default [
  js.configs.recommended,
  stylistic.configs.customize({ arrowParens: true, braceStyle: '1tbs' }),
  {
    languageOptions: { globals: globals.node },
    rules: {
      'eqeqeq': 'error',
      'no-shadow': 'error',
      'prefer-const': 'error',
      '@stylistic/max-len': ['error', 100],
    },
  },
]
