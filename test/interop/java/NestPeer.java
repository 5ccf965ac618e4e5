import com.azure.messaging.servicebus.*;
import java.io.IOException;
import java.util.*;

/** A Java service that talks to a Nest app with nothing but the wire format. */
final class NestPeer {
  static Object emit(Bus bus, String queue, String pattern, String json) {
    bus.send(queue, List.of(jsonMessage(json).setSubject(pattern)));
    return null;
  }

  static Object consume(Bus bus, String queue) throws IOException {
    try (var receiver = bus.receiver(queue)) {
      var message = Bus.receiveAndComplete(receiver);
      return Map.of(
          "subject", message.getSubject(),
          "contentType", message.getContentType(),
          "body", Bus.JSON.readTree(Bus.body(message)));
    }
  }

  static Object request(Bus bus, String queue, String replyQueue, String pattern, String json) throws IOException {
    var session = UUID.randomUUID().toString();
    var id = UUID.randomUUID().toString();
    bus.send(queue, List.of(jsonMessage(json).setSubject(pattern).setMessageId(id).setReplyTo(replyQueue).setReplyToSessionId(session)));
    try (var sessions = bus.sessionReceiver(replyQueue);
        var receiver = sessions.acceptSession(session)) {
      var reply = Bus.receiveAndComplete(receiver);
      return Map.of(
          "correlated", id.equals(reply.getCorrelationId()),
          "failed", Boolean.TRUE.equals(reply.getApplicationProperties().get("nest-reply-error")),
          "body", Bus.JSON.readTree(Bus.body(reply)));
    }
  }

  static Object respond(Bus bus, String queue) throws IOException {
    try (var receiver = bus.receiver(queue)) {
      var asked = Bus.receive(receiver, 1).get(0);
      int sum = Arrays.stream(Bus.JSON.readValue(Bus.body(asked), int[].class)).sum();
      var reply = jsonMessage(Bus.JSON.writeValueAsString(Map.of("pattern", asked.getSubject(), "sum", sum)));
      bus.send(asked.getReplyTo(), List.of(reply.setSessionId(asked.getReplyToSessionId()).setCorrelationId(asked.getMessageId())));
      receiver.complete(asked);
    }
    return null;
  }

  private static ServiceBusMessage jsonMessage(String json) {
    return new ServiceBusMessage(json).setContentType("application/json");
  }
}
