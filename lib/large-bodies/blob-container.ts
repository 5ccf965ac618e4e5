import { addAbortSignal, type Readable } from 'node:stream';
import { summarizeError } from '../common/error-text.js';
import { ConfigurationError, TransportError } from '../common/errors.js';
import type { BodyStore } from './store.js';

/** What is used of a `ContainerClient` of `@azure/storage-blob`. The package itself is never loaded here. */
export interface BlobContainer {
  readonly containerName: string;
  getBlockBlobClient(name: string): {
    upload(body: Buffer, length: number, options: { abortSignal: AbortSignal }): Promise<unknown>;
    download(
      offset: number,
      count: number,
      options: { abortSignal: AbortSignal },
    ): Promise<{ readableStreamBody?: NodeJS.ReadableStream }>;
  };
}

interface StorageError {
  statusCode?: number;
  code?: string;
}

const UNUSED_NAME = '00000000-0000-0000-0000-000000000000';
// A wrong request, credential or container. Other statuses, such as 408, 429 and 503, may pass.
const REFUSALS = [400, 401, 403, 404, 409, 413];

/** Keeps large bodies in a container of Azure Blob Storage. The container must exist. */
export function fromBlobContainer(container: BlobContainer): BodyStore {
  if (typeof container?.getBlockBlobClient !== 'function') {
    throw new ConfigurationError('fromBlobContainer needs a ContainerClient of "@azure/storage-blob".');
  }

  async function download(name: string, maxBytes: number, abortSignal: AbortSignal): Promise<Buffer> {
    const response = await container.getBlockBlobClient(name).download(0, maxBytes, { abortSignal });
    const stream = addAbortSignal(abortSignal, response.readableStreamBody as Readable);
    return Buffer.concat(await stream.toArray());
  }

  /** The SDK's error is not kept as the cause, because it holds the request with its credentials. */
  function translate(error: unknown): Error {
    const { statusCode, code } = error as StorageError;
    const subject = `The container ${JSON.stringify(container.containerName)}`;
    if (statusCode === undefined) return new TransportError(`${subject} failed: ${summarizeError(error)}`);
    if (code === 'ContainerNotFound') return new ConfigurationError(`${subject} does not exist. Create it.`);
    const answer = `${subject} answered with ${[statusCode, code].filter(Boolean).join(' ')}.`;
    return REFUSALS.includes(statusCode)
      ? new ConfigurationError(`${answer} Check its URL, and the rights of its credential.`)
      : new TransportError(answer);
  }

  return {
    async put(name, bytes, abortSignal) {
      try {
        // A blob that exists is written again, which restarts the time after which a lifecycle rule deletes it.
        await container.getBlockBlobClient(name).upload(bytes, bytes.length, { abortSignal });
      } catch (error) {
        throw translate(error);
      }
    },
    get: (name, maxBytes, signal) =>
      download(name, maxBytes, signal).catch((error: StorageError) => {
        if (error.code === 'BlobNotFound') return undefined;
        // An empty blob has no first byte for the range to start at.
        if (error.code === 'InvalidRange') return Buffer.alloc(0);
        throw translate(error);
      }),
    async check(signal) {
      await download(UNUSED_NAME, 1, signal).catch((error: StorageError) => {
        // An app that only sends may have a credential that cannot read.
        if (error.code !== 'BlobNotFound' && error.code !== 'AuthorizationPermissionMismatch')
          throw translate(error);
      });
    },
  };
}
