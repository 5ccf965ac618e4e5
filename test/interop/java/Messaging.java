import com.azure.messaging.servicebus.*;
import com.azure.messaging.servicebus.models.*;
import java.nio.charset.StandardCharsets;
import java.time.OffsetDateTime;
import java.util.*;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/** Sending, receiving and settling by hand. */
final class Messaging {
  static Object settle(Bus bus, String queue) {
    bus.send(queue, Stream.of("complete", "abandon", "dead-letter", "defer").map(ServiceBusMessage::new).toList());
    var seen = new HashMap<String, Object>();
    try (var receiver = bus.receiver(queue)) {
      seen.put("peeked", Bus.bodies(receiver.peekMessages(10)));
      var received = Bus.receive(receiver, 4);
      seen.put("received", Bus.bodies(received));
      var lockedUntil = received.get(0).getLockedUntil();
      seen.put("renewed", receiver.renewMessageLock(received.get(0)).isAfter(lockedUntil));
      receiver.complete(received.get(0));
      receiver.deadLetter(
          received.get(2),
          new DeadLetterOptions().setDeadLetterReason("Unwanted").setDeadLetterErrorDescription("Not today"));
      receiver.defer(received.get(3));
      receiver.abandon(received.get(1));
      var again = Bus.receiveAndComplete(receiver);
      seen.put("redelivered", List.of(Bus.body(again), again.getDeliveryCount() - received.get(1).getDeliveryCount()));
      var fetched = receiver.receiveDeferredMessage(received.get(3).getSequenceNumber());
      receiver.complete(fetched);
      seen.put("deferred", Bus.body(fetched));
    }
    try (var receiver =
        bus.builder()
            .receiver()
            .queueName(queue)
            .subQueue(SubQueue.DEAD_LETTER_QUEUE)
            .receiveMode(ServiceBusReceiveMode.RECEIVE_AND_DELETE)
            .buildClient()) {
      var dead = Bus.receive(receiver, 1).get(0);
      seen.put("deadLetter", List.of(Bus.body(dead), dead.getDeadLetterReason(), dead.getDeadLetterErrorDescription()));
    }
    return seen;
  }

  static Object sessions(Bus bus, String queue) {
    for (var session : List.of("a", "b")) {
      bus.send(queue, IntStream.range(0, 3).mapToObj(n -> new ServiceBusMessage(session + n).setSessionId(session)).toList());
    }
    var seen = new HashMap<String, Object>();
    for (int round = 0; round < 2; round++) {
      try (var sessions = bus.sessionReceiver(queue);
          var receiver = sessions.acceptNextSession()) {
        var messages = Bus.receive(receiver, 3);
        receiver.renewSessionLock();
        receiver.setSessionState(("after " + Bus.body(messages.get(2))).getBytes(StandardCharsets.UTF_8));
        messages.forEach(receiver::complete);
        seen.put(receiver.getSessionId(), Bus.bodies(messages));
      }
    }
    try (var sessions = bus.sessionReceiver(queue);
        var receiver = sessions.acceptSession("a")) {
      return Map.of("sessions", seen, "state", new String(receiver.getSessionState(), StandardCharsets.UTF_8));
    }
  }

  static Object schedule(Bus bus, String queue) {
    try (var sender = bus.sender(queue);
        var receiver = bus.receiver(queue)) {
      long ticket = sender.scheduleMessage(new ServiceBusMessage("cancelled"), OffsetDateTime.now().plusHours(1));
      var waiting = Bus.bodies(receiver.peekMessages(10));
      sender.cancelScheduledMessage(ticket);
      sender.scheduleMessage(new ServiceBusMessage("due"), OffsetDateTime.now().plusNanos(500_000_000));
      return Map.of("waiting", waiting, "received", Bus.body(Bus.receiveAndComplete(receiver)));
    }
  }

  static Object rules(Bus bus, String topic, String subscription) {
    var trace = UUID.randomUUID();
    try (var sender = bus.builder().sender().topicName(topic).buildClient()) {
      for (long amount : new long[] {5, 1L << 30}) {
        var message = new ServiceBusMessage(String.valueOf(amount)).setSubject("paid");
        message.getApplicationProperties().putAll(Map.of("amount", amount, "rate", 0.5, "rush", true, "trace", trace, "secret", "x"));
        sender.sendMessage(message);
      }
    }
    try (var receiver = bus.builder().receiver().topicName(topic).subscriptionName(subscription).buildClient()) {
      var message = Bus.receiveAndComplete(receiver);
      var properties = new HashMap<>(message.getApplicationProperties());
      properties.put("trace", trace.equals(properties.get("trace")));
      return Map.of("subject", message.getSubject(), "properties", properties);
    }
  }

  static Object refusals(Bus bus, String sessionQueue) {
    return Map.of("missingQueue", refusal(bus, "missing"), "missingSessionId", refusal(bus, sessionQueue));
  }

  private static String refusal(Bus bus, String queue) {
    try {
      bus.send(queue, List.of(new ServiceBusMessage("x")));
      return "accepted";
    } catch (ServiceBusException error) {
      return error.getMessage();
    }
  }
}
