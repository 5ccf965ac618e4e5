import base from '../../../jest.config.js';

export default {
  ...base,
  rootDir: '../../..',
  roots: ['<rootDir>/lib', '<rootDir>/test/outbox/postgres'],
  testPathIgnorePatterns: ['/node_modules/'],
};
