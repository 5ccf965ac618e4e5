import com.azure.core.amqp.AmqpRetryOptions;
import com.azure.messaging.servicebus.*;
import com.fasterxml.jackson.core.json.JsonWriteFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.json.JsonMapper;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;

/** What the scenarios share: a way to connect, send and receive. */
record Bus(String connectionString) {
  static final Duration WAIT = Duration.ofSeconds(20);

  /** Writes ASCII only, so the console's encoding does not matter. */
  static final ObjectMapper JSON = JsonMapper.builder().enable(JsonWriteFeature.ESCAPE_NON_ASCII).build();

  /** Without retries, a fault of the broker cannot hide behind a second attempt. */
  ServiceBusClientBuilder builder() {
    return new ServiceBusClientBuilder()
        .connectionString(connectionString)
        .retryOptions(new AmqpRetryOptions().setMaxRetries(0).setTryTimeout(WAIT));
  }

  ServiceBusSenderClient sender(String queue) {
    return builder().sender().queueName(queue).buildClient();
  }

  ServiceBusReceiverClient receiver(String queue) {
    return builder().receiver().queueName(queue).buildClient();
  }

  ServiceBusSessionReceiverClient sessionReceiver(String queue) {
    return builder().sessionReceiver().queueName(queue).buildClient();
  }

  void send(String queue, List<ServiceBusMessage> messages) {
    try (var sender = sender(queue)) {
      sender.sendMessages(messages);
    }
  }

  static List<ServiceBusReceivedMessage> receive(ServiceBusReceiverClient receiver, int count) {
    var messages = new ArrayList<ServiceBusReceivedMessage>();
    while (messages.size() < count) {
      if (!messages.addAll(receiver.receiveMessages(count - messages.size(), WAIT).stream().toList())) {
        throw new IllegalStateException("Received " + messages.size() + " of " + count + " messages");
      }
    }
    return messages;
  }

  static ServiceBusReceivedMessage receiveAndComplete(ServiceBusReceiverClient receiver) {
    var message = receive(receiver, 1).get(0);
    receiver.complete(message);
    return message;
  }

  static String body(ServiceBusReceivedMessage message) {
    return message.getBody().toString();
  }

  static List<String> bodies(Iterable<ServiceBusReceivedMessage> messages) {
    var bodies = new ArrayList<String>();
    messages.forEach(message -> bodies.add(body(message)));
    return bodies;
  }
}
