import type { ClaimCheck } from '../large-bodies/claim-check.js';
import { compress, compressNow } from '../large-bodies/compression.js';
import { maxBodyBytesOf, type LargeBodySettings } from '../large-bodies/options.js';
import { GZIP, LARGE_BODY_TYPE, LargeBodyProperty, hasClaim, hasLargeBody } from '../message/large-body.js';
import { MAX_HEADER_BYTES, headerSizeOf, sizeOf } from '../message/limits.js';
import type { WireMessage } from '../message/message.js';
import type { Destination, Transform } from './middleware.js';
import { exceeds } from './queue/batch.js';

// No entity has a lower limit than those of the Standard tier.
const LOWEST_LIMIT_BYTES = 256 * 1024;
// A copy for a retry queue or a resubmit has a few more properties, and must still fit.
const ROOM_FOR_COPIES_BYTES = 2 * 1024;

/** Compresses a large body on its way out, and puts it in the store if the message is still too large. */
export class LargeBodyWriter implements Transform {
  private readonly compressAboveBytes: number;
  private readonly maxBodyBytes: number;

  constructor(
    settings: LargeBodySettings,
    private readonly claimCheck: ClaimCheck | undefined,
  ) {
    this.compressAboveBytes = settings.compression?.aboveBytes ?? Infinity;
    this.maxBodyBytes = maxBodyBytesOf(settings);
  }

  appliesTo(message: WireMessage, destination: Destination): boolean {
    // Receivers would refuse a larger body, so it is left as it is, and fails here unless the entity takes it.
    if (message.body.length > this.maxBodyBytes) return false;
    return this.wantsCompression(message) || this.needsClaim(message, destination);
  }

  canMakeFit(message: WireMessage, { maxBytes = LOWEST_LIMIT_BYTES }: Destination): boolean {
    const retentionError = this.claimCheck?.retentionErrorFor(message);
    if (this.claimCheck && !retentionError) return true;

    const bytes = this.wantsCompression(message) ? compressNow(message.body, maxBytes) : undefined;
    const smallest = bytes ? smallerOf(message, bytes) : message;
    if (retentionError && this.needsClaim(smallest, { maxBytes })) throw retentionError;
    return !exceeds(smallest, sizeOf(smallest), maxBytes);
  }

  async run(message: WireMessage, destination: Destination, signal: AbortSignal): Promise<WireMessage> {
    if (this.wantsCompression(message)) message = smallerOf(message, await compress(message.body, signal));
    if (!this.claimCheck || !this.needsClaim(message, destination)) return message;
    return this.claimCheck.store(hasLargeBody(message) ? message : withLargeBodyType(message), signal);
  }

  private wantsCompression(message: WireMessage): boolean {
    return message.body.length > this.compressAboveBytes && !hasLargeBody(message);
  }

  private needsClaim(
    message: WireMessage,
    { maxBytes = LOWEST_LIMIT_BYTES }: Pick<Destination, 'maxBytes'>,
  ): boolean {
    if (!this.claimCheck || hasClaim(message)) return false;
    return sizeOf(message) > maxBytes - ROOM_FOR_COPIES_BYTES;
  }
}

/** Returns the message with its compressed body, or as it is if nothing is gained or its header has no room. */
function smallerOf(message: WireMessage, gzipped: Buffer): WireMessage {
  const compressed = { ...withLargeBodyType(message, { [LargeBodyProperty.encoding]: GZIP }), body: gzipped };
  const isBetter = sizeOf(compressed) < sizeOf(message) && headerSizeOf(compressed) <= MAX_HEADER_BYTES;
  return isBetter ? compressed : message;
}

function withLargeBodyType(message: WireMessage, properties?: Record<string, string>): WireMessage {
  const { contentType, body } = message;
  return {
    ...message,
    contentType: LARGE_BODY_TYPE,
    applicationProperties: {
      ...message.applicationProperties,
      ...(contentType !== undefined && { [LargeBodyProperty.contentType]: contentType }),
      [LargeBodyProperty.size]: body.length,
      ...properties,
    },
  };
}
