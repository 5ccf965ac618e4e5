export default {
  roots: ['<rootDir>/lib', '<rootDir>/test', '<rootDir>/sample-app/test'],
  testMatch: ['**/*.spec.ts'],
  // These need more than Node, or minutes; each has its own npm script.
  testPathIgnorePatterns: [
    '/node_modules/',
    '<rootDir>/test/(interop|conformance|bench)/',
    '<rootDir>/test/outbox/postgres/',
  ],
  // Much of a test's time is spent waiting, so no core is left spare.
  maxWorkers: '100%',
  testTimeout: 30_000,
  extensionsToTreatAsEsm: ['.ts'],
  transform: { '\\.ts$': ['ts-jest', { useESM: true }] },
  moduleNameMapper: {
    '^(\\.{1,2}/.*)\\.js$': '$1',
    '^nestjs-servicebus$': '<rootDir>/lib/index.ts',
    '^nestjs-servicebus/(.*)$': '<rootDir>/lib/$1/index.ts',
  },
};
