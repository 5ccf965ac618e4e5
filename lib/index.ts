export {
  BodyStoreError,
  BrokerRefusedError,
  BrokerUnavailableError,
  CallerLeftError,
  ClosedError,
  ConfigurationError,
  EntityNotFoundError,
  HandlerTimeoutError,
  InvalidMessageError,
  LockLostError,
  MessageTooLargeError,
  PartialSendError,
  RequestTimeoutError,
  SendQueueFullError,
  StreamLimitError,
  TransportError,
  UnauthorizedError,
  UndecodableBodyError,
} from './common/errors.js';
export type { SendFailure } from './common/errors.js';
export type { SubQueue } from './connection/entity.js';
export type { ReceiveMode } from './connection/links.js';
export type { ConnectionOptions, ConnectionSource } from './connection/options.js';
export { fromBlobContainer } from './large-bodies/blob-container.js';
export type { BlobContainer } from './large-bodies/blob-container.js';
export type { ClaimCheckOptions, CompressionOptions } from './large-bodies/options.js';
export type { BodyStore } from './large-bodies/store.js';
export type { ContractMessage, ContractOptions } from './contracts/contract.js';
export { defineEvent, defineRequest } from './contracts/define.js';
export type { EventContract, InputOf, PayloadOf, ReplyOf, RequestContract } from './contracts/define.js';
export { InvalidPayloadError, InvalidReplyError } from './contracts/errors.js';
export type { ContractIssue } from './contracts/errors.js';
export { cloudEvents } from './message/formats/cloud-events.js';
export type { CloudEventsOptions } from './message/formats/cloud-events.js';
export { dataContractString } from './message/formats/data-contract-string.js';
export { eventGrid } from './message/formats/event-grid.js';
export type { EnvelopeOptions, MessageFormat } from './message/formats/format.js';
export { massTransit } from './message/formats/mass-transit.js';
export { nServiceBus } from './message/formats/n-service-bus.js';
export type { NServiceBusOptions } from './message/formats/n-service-bus.js';
export type {
  IncomingPacket,
  MessageDeserializer,
  MessageOptions,
  MessageSerializer,
  OutgoingMessage,
  Pattern,
  PropertyValue,
  ReceivedMessage,
  WireMessage,
} from './message/message.js';
export type { BatchItem } from './nest/batches/batch-item.js';
export { BatchPattern } from './nest/batches/batch-pattern.js';
export type { BatchPatternOptions } from './nest/batches/batch-pattern.js';
export { ServiceBusClientProxy } from './nest/client/client-proxy.js';
export type {
  ClientOptions,
  ServiceBusClientEvents,
  ServiceBusClientProxyOptions,
} from './nest/client/client-proxy.js';
export { Handle } from './nest/contracts/handle.js';
export { InvalidPayloadException } from './nest/contracts/payload-check.js';
export { ServiceBusContext, isServiceBusContext } from './nest/handlers/context.js';
export type { ServiceBusSession } from './nest/handlers/context.js';
export { DeadLetterException, RetryLaterException } from './nest/handlers/exceptions.js';
export type { DeadLetterOptions } from './nest/handlers/exceptions.js';
export type {
  ServiceBusFeatureAsyncOptions,
  ServiceBusFeatureOptions,
  ServiceBusModuleAsyncOptions,
  ServiceBusModuleOptions,
  ServiceBusOptionsFactory,
} from './nest/module/module-options.js';
export type { ServiceBusHooks } from './nest/module/namespace.js';
export type { HandlerExtras } from './nest/internals/metadata.js';
export { ServiceBusRecord, ServiceBusRecordBuilder } from './nest/client/record.js';
export type { ServiceBusRecordOptions } from './nest/client/record.js';
export type { SenderOptions } from './nest/module/register-sender.js';
export { ServiceBusServer } from './nest/server/server.js';
export type {
  BreakerEvent,
  OutcomeEvent,
  ServiceBusServerEvents,
  ServiceBusStatus,
} from './nest/server/events.js';
export type {
  EndpointOptions,
  ServiceBusServerOptions,
  UnhandledAction,
} from './nest/server/server-options.js';
export { ServiceBusModule } from './nest/module/service-bus.module.js';
export {
  InjectAdminClient,
  InjectClient,
  InjectSdkClient,
  InjectSender,
  SERVICE_BUS,
  getAdminClientToken,
  getClientToken,
  getSdkClientToken,
  getSenderToken,
  getServerToken,
} from './nest/module/tokens.js';
export { topologyOf } from './nest/topology/topology-of.js';
export type { TopologyOptions } from './nest/topology/topology-of.js';
export type { MessageFilter } from './processing/reprocessing/dead-letter-scan.js';
export type { SequenceNumber } from './processing/reprocessing/deferred.js';
export type { EndpointActivity, EndpointState } from './processing/endpoint.js';
export type { ParkedSession } from './processing/parking/parked-sessions.js';
export type { ResumeAction, ResumeReport } from './processing/parking/resume.js';
export type { SessionSlots } from './processing/sessions/slot-usage.js';
export type { RunReport } from './processing/reprocessing/run.js';
export type { BreakerOptions, RetryOptions } from './processing/options.js';
export type { LocalRateLimit, RateLimitOptions, SharedRateLimit } from './processing/rate-limit/options.js';
export type { Outcome } from './processing/settling/retry-policy.js';
export type { ScheduleTicket } from './sending/scheduling.js';
export { Sender } from './sending/sender.js';
export type { SendOptions } from './sending/sender.js';
export type { EntityProperties, RuleDeclaration } from './topology/declarations.js';
export { formatTopology } from './topology/export/format.js';
export type { FormatOptions, TopologyFormat } from './topology/export/format.js';
export type { Topology, TopologyEntity, TopologyRule } from './topology/export/topology.js';
