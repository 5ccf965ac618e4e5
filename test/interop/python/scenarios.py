"""Named scenarios for Microsoft's Python SDK. Each returns what it saw, which is printed as JSON."""

import json
import os
import sys
import uuid
from datetime import datetime, timedelta, timezone

from azure.core.exceptions import ResourceExistsError
from azure.core.pipeline.transport import RequestsTransport
from azure.servicebus import (
    NEXT_AVAILABLE_SESSION,
    ServiceBusClient,
    ServiceBusMessage,
    ServiceBusReceiveMode,
    ServiceBusSubQueue,
)
from azure.servicebus.exceptions import ServiceBusError
from azure.servicebus.management import ServiceBusAdministrationClient, SqlRuleAction, SqlRuleFilter

CONNECTION_STRING = os.environ["SERVICE_BUS_CONNECTION_STRING"]
WAIT_SECONDS = 20


def send(client, queue, messages):
    with client.get_queue_sender(queue) as sender:
        sender.send_messages(messages)


def receive(receiver, count):
    messages = []
    while len(messages) < count:
        batch = receiver.receive_messages(count - len(messages), max_wait_time=WAIT_SECONDS)
        if not batch:
            raise TimeoutError(f"Received {len(messages)} of {count} messages")
        messages += batch
    return messages


def bodies(messages):
    return [str(message) for message in messages]


def properties(message):
    def text(value):
        return value.decode() if isinstance(value, bytes) else value

    return {text(name): text(value) for name, value in (message.application_properties or {}).items()}


def json_message(body, **fields):
    return ServiceBusMessage(json.dumps(body), content_type="application/json", **fields)


def settle(client, queue):
    send(client, queue, [ServiceBusMessage(body) for body in ("complete", "abandon", "dead-letter", "defer")])
    with client.get_queue_receiver(queue) as receiver:
        peeked = receiver.peek_messages(10)
        completed, abandoned, rejected, deferred = received = receive(receiver, 4)
        locked_until = completed.locked_until_utc
        renewed = receiver.renew_message_lock(completed) > locked_until
        receiver.complete_message(completed)
        receiver.dead_letter_message(rejected, reason="Unwanted", error_description="Not today")
        receiver.defer_message(deferred)
        receiver.abandon_message(abandoned)
        [again] = receive(receiver, 1)
        receiver.complete_message(again)
        [fetched] = receiver.receive_deferred_messages(deferred.sequence_number)
        receiver.complete_message(fetched)
    with client.get_queue_receiver(
        queue, sub_queue=ServiceBusSubQueue.DEAD_LETTER, receive_mode=ServiceBusReceiveMode.RECEIVE_AND_DELETE
    ) as receiver:
        [dead] = receive(receiver, 1)
    return {
        "peeked": bodies(peeked),
        "received": bodies(received),
        "renewed": renewed,
        "redelivered": [str(again), again.delivery_count - abandoned.delivery_count],
        "deferred": str(fetched),
        "deadLetter": [str(dead), dead.dead_letter_reason, dead.dead_letter_error_description],
    }


def sessions(client, queue):
    for session in ("a", "b"):
        send(client, queue, [ServiceBusMessage(f"{session}{n}", session_id=session) for n in range(3)])
    seen = {}
    for _ in range(2):
        with client.get_queue_receiver(queue, session_id=NEXT_AVAILABLE_SESSION, max_wait_time=WAIT_SECONDS) as receiver:
            messages = receive(receiver, 3)
            receiver.session.renew_lock()
            receiver.session.set_state(f"after {messages[-1]}")
            for message in messages:
                receiver.complete_message(message)
            seen[receiver.session.session_id] = bodies(messages)
    with client.get_queue_receiver(queue, session_id="a") as receiver:
        return {"sessions": seen, "state": receiver.session.get_state().decode()}


def schedule(client, queue):
    now = datetime.now(timezone.utc)
    with client.get_queue_sender(queue) as sender, client.get_queue_receiver(queue) as receiver:
        tickets = sender.schedule_messages(ServiceBusMessage("cancelled"), now + timedelta(hours=1))
        waiting = receiver.peek_messages(10)
        sender.cancel_scheduled_messages(tickets)
        sender.schedule_messages(ServiceBusMessage("due"), now + timedelta(milliseconds=500))
        [due] = receive(receiver, 1)
        receiver.complete_message(due)
    return {"waiting": bodies(waiting), "received": str(due)}


def rules(client, topic, subscription):
    trace = uuid.uuid4()
    with client.get_topic_sender(topic) as sender:
        for amount in (5, 2**30):
            values = {"amount": amount, "rate": 0.5, "rush": True, "trace": trace, "secret": "x"}
            sender.send_messages(ServiceBusMessage(str(amount), subject="paid", application_properties=values))
    with client.get_subscription_receiver(topic, subscription) as receiver:
        [message] = receive(receiver, 1)
        receiver.complete_message(message)
    values = properties(message)
    return {"subject": message.subject, "properties": {**values, "trace": values["trace"] == trace}}


def refusals(client, session_queue):
    def refusal(queue):
        try:
            send(client, queue, ServiceBusMessage("x"))
        except ServiceBusError as error:
            return f"{type(error).__name__}: {error}"
        return "accepted"

    return {"missingQueue": refusal("missing"), "missingSessionId": refusal(session_queue)}


class PlainHttp(RequestsTransport):
    """The administration client asks for https even of an emulator."""

    def send(self, request, **kwargs):
        request.url = request.url.replace("https://", "http://", 1)
        return super().send(request, **kwargs)


def manage(client, queue, topic):
    transport = PlainHttp(use_env_settings=False)
    with ServiceBusAdministrationClient.from_connection_string(CONNECTION_STRING, transport=transport) as admin:
        created = admin.create_queue(queue, lock_duration=timedelta(seconds=30))
        created.max_delivery_count = 3
        admin.update_queue(created)
        try:
            admin.create_queue(queue)
            conflict = False
        except ResourceExistsError:
            conflict = True
        send(client, queue, ServiceBusMessage("x"))
        admin.create_topic(topic)
        admin.create_subscription(topic, "audit")
        large = SqlRuleFilter("amount > @limit", parameters={"@limit": 100})
        admin.create_rule(topic, "audit", "large", filter=large, action=SqlRuleAction("SET large = TRUE"))
        updated = admin.get_queue(queue)
        seen = {
            "queue": [updated.lock_duration.seconds, updated.max_delivery_count],
            "conflict": conflict,
            "active": admin.get_queue_runtime_properties(queue).active_message_count,
            "rules": sorted(rule.name for rule in admin.list_rules(topic, "audit")),
            "filter": admin.get_rule(topic, "audit", "large").filter.sql_expression,
        }
        admin.delete_queue(queue)
        return {**seen, "listedAfterDelete": queue in [each.name for each in admin.list_queues()]}


def emit(client, queue, pattern, body):
    send(client, queue, json_message(json.loads(body), subject=pattern))


def consume(client, queue):
    with client.get_queue_receiver(queue) as receiver:
        [message] = receive(receiver, 1)
        receiver.complete_message(message)
    return {"subject": message.subject, "contentType": message.content_type, "body": json.loads(str(message))}


def request(client, queue, reply_queue, pattern, body):
    session, message_id = str(uuid.uuid4()), str(uuid.uuid4())
    fields = {"subject": pattern, "message_id": message_id, "reply_to": reply_queue, "reply_to_session_id": session}
    send(client, queue, json_message(json.loads(body), **fields))
    with client.get_queue_receiver(reply_queue, session_id=session) as receiver:
        [reply] = receive(receiver, 1)
        receiver.complete_message(reply)
    return {
        "correlated": reply.correlation_id == message_id,
        "failed": bool(properties(reply).get("nest-reply-error")),
        "body": json.loads(str(reply)),
    }


def respond(client, queue):
    with client.get_queue_receiver(queue) as receiver:
        [asked] = receive(receiver, 1)
        answer = {"pattern": asked.subject, "sum": sum(json.loads(str(asked)))}
        reply = json_message(answer, session_id=asked.reply_to_session_id, correlation_id=asked.message_id)
        send(client, asked.reply_to, reply)
        receiver.complete_message(asked)


SCENARIOS = (settle, sessions, schedule, rules, refusals, manage, emit, consume, request, respond)

if __name__ == "__main__":
    scenario = {each.__name__: each for each in SCENARIOS}[sys.argv[1]]
    # Without retries, a fault of the broker cannot hide behind a second attempt.
    with ServiceBusClient.from_connection_string(CONNECTION_STRING, retry_total=0) as service_bus:
        print(json.dumps(scenario(service_bus, *sys.argv[2:])))
