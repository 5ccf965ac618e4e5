import type { VNode } from 'preact';
import { useEffect, useRef, useState } from 'preact/hooks';
import { Property } from '../../../message/message.js';
import type { Input, Result } from '../api.js';
import { isJson } from '../body-text.js';
import { CancelButton, PurgeDialog } from '../changes/dialogs.js';
import { DownloadButton } from '../changes/download-button.js';
import { EditDialog } from '../changes/edit-dialog.js';
import { ResubmitDialog } from '../changes/resubmit-dialog.js';
import { Code } from '../components/code.js';
import { Icon } from '../components/icon.js';
import { CopyButton, DialogButton, Fields, Text, fullTime } from '../components/parts.js';
import { Empty, Failure, Loading, Note } from '../components/states.js';
import { size } from '../format.js';
import { linkTo, linkWith, navigate } from '../router.js';
import { useCall } from '../use-call.js';

type Place = Input<'message'>;
type Message = NonNullable<Result<'message'>>;

export function MessagePanel({ entity, subQueue, sequenceNumber }: Place): VNode {
  const place = { entity, subQueue, sequenceNumber };
  const { data: message, error, status, reload } = useCall('message', place);
  const panel = useRef<HTMLElement>(null);
  useEffect(() => panel.current?.focus({ preventScroll: true }), []);

  const close = (): void => {
    navigate(linkWith({ message: undefined }));
    // In a narrow window, the list is hidden until this has been rendered.
    requestAnimationFrame(() => document.getElementById(`message-${sequenceNumber}`)?.focus());
  };
  return (
    <section
      ref={panel}
      class="card panel"
      tabIndex={-1}
      aria-labelledby="panel-title"
      onKeyDown={({ key }) => key === 'Escape' && close()}
    >
      <div class="bar card-head">
        <h2 id="panel-title" class="grow">
          {subQueue ? 'Dead letter' : 'Message'} {sequenceNumber}
        </h2>
        <button class="quiet" aria-label="Close the message" onClick={close}>
          <Icon name="close" />
        </button>
      </div>
      <div class="stack card-body">
        <Failure error={error} retry={reload} />
        {status === 'loading' && <Loading>Peeking at the message…</Loading>}
        {message === null && (
          <Empty icon="check" title="This message is no longer here">
            It has been handled, resubmitted or deleted.
          </Empty>
        )}
        {message && (
          <>
            <Actions place={place} message={message} />
            <Cause message={message} />
            <Body message={message} />
            <Details entity={entity} message={message} />
          </>
        )}
      </div>
    </section>
  );
}

function Actions({ place, message }: { place: Place; message: Message }): VNode {
  const { entity, subQueue, sequenceNumber } = place;
  const selection = { entity, transfer: subQueue === 'transferDeadLetter', sequenceNumber: [sequenceNumber] };
  if (!subQueue) {
    return (
      <div class="bar">
        <DownloadButton selection={{ ...selection, isLive: true }} />
        {message.state === 'scheduled' && <CancelButton entity={entity} message={message} />}
      </div>
    );
  }
  const edit = <EditDialog selection={selection} body={message.body} contentType={message.contentType} />;
  return (
    <div class="bar" role="group" aria-label="For this dead letter">
      <DialogButton icon="again" label="Resubmit" dialog={<ResubmitDialog selection={selection} />} />
      {message.isEditable && <DialogButton icon="edit" label="Edit and resubmit" dialog={edit} />}
      <DownloadButton selection={selection} />
      <DialogButton icon="trash" tone="danger" label="Purge" dialog={<PurgeDialog selection={selection} />} />
    </div>
  );
}

function Cause({ message }: { message: Message }): VNode | null {
  const textOf = (name: string): string | undefined =>
    (message.properties[name] as string | null)?.toString();
  const reason = message.deadLetterReason ?? textOf(Property.parkedReason);
  const description = message.deadLetterDescription ?? textOf(Property.parkedDescription);
  const lastError = textOf(Property.lastError);
  if (!reason && !description && !lastError) return null;
  // If the broker gave up at its delivery limit, its own description does not tell what the handler threw.
  const showsLastError = lastError && (!description || reason === 'MaxDeliveryCountExceeded');
  const text = [showsLastError && `Last error: ${lastError}`, description].filter(Boolean).join('\n');
  return (
    <div class="failure">
      <div class="bar">
        <h3 class="grow">
          Failure{' '}
          {reason && (
            <span class="pill red">
              <Text>{reason}</Text>
            </span>
          )}
        </h3>
        <CopyButton text={text} label="Copy the error" />
      </div>
      {text && <Code text={text} label="Error and stack" isRaw />}
    </div>
  );
}

function Body({ message }: { message: Message }): VNode {
  const { body, bodyBytes, bodyEncoding, isBodyCut, largeBody } = message;
  const [isRaw, setRaw] = useState(false);
  const kind = { utf8: '', base64: ', shown in base64', amqp: ', an AMQP value shown as JSON' }[bodyEncoding];
  return (
    <div>
      <div class="bar">
        <h3 class="grow">
          Body <span class="muted small">{size(bodyBytes) + kind}</span>
        </h3>
        {bodyEncoding === 'utf8' && isJson(body) && (
          <button class="quiet" aria-pressed={isRaw} onClick={() => setRaw(!isRaw)}>
            As sent
          </button>
        )}
        {!isBodyCut && <CopyButton text={body} label="Copy the body" />}
      </div>
      <div class="stack">
        <Code text={body} label="Body" isRaw={isRaw || bodyEncoding === 'base64'} />
        {largeBody && (
          <Note>
            <Text>{`This is a large body (${largeBody}).`}</Text>
          </Note>
        )}
        {isBodyCut && <Note>Only its start is shown. Download the message to get all of it.</Note>}
      </div>
    </div>
  );
}

function Details({ entity, message }: { entity: string; message: Message }): VNode {
  const { sessionId, enqueuedTime, scheduledTime, properties, propertyTypes = {} } = message;
  const typeOf = (name: string, value: unknown): string =>
    Object.hasOwn(propertyTypes, name) ? propertyTypes[name] : value === null ? '' : typeof value;
  const valueOf = (value: unknown): string => (typeof value === 'string' ? value : JSON.stringify(value));
  return (
    <>
      <h3>Fields</h3>
      <Fields
        entries={[
          ['Pattern', message.pattern],
          ['Message id', message.messageId],
          [
            'Session',
            sessionId && (
              <a href={linkTo('sessions', { entity, session: sessionId })}>
                <Text>{sessionId}</Text>
              </a>
            ),
          ],
          ['Correlation id', message.correlationId],
          ['Enqueued', enqueuedTime && fullTime(enqueuedTime)],
          ['Due', scheduledTime && fullTime(scheduledTime)],
          ['Earlier deliveries', message.deliveryCount],
          ['Content type', message.contentType],
          ['Partition key', message.partitionKey],
          ['To', message.to],
          ['Reply to', message.replyTo],
          ['Reply session', message.replyToSessionId],
        ]}
      />
      <h3>Properties {Object.keys(properties).length === 0 && <span class="muted small">none</span>}</h3>
      <Fields
        entries={Object.entries(properties).map(([name, value]) => [
          name,
          <>
            <Text>{valueOf(value)}</Text> <span class="faint type">{typeOf(name, value)}</span>
          </>,
        ])}
      />
    </>
  );
}
