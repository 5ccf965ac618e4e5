import com.azure.messaging.servicebus.*;
import com.azure.messaging.servicebus.models.CompleteOptions;
import java.time.OffsetDateTime;
import java.util.*;

/** Broker transactions, within one entity and across several. */
final class Transactions {
  /** Completes a message, sends one and schedules one on the same queue. */
  static Object local(Bus bus, String queue, String ending) {
    var builder = bus.builder();
    try (var receiver = builder.receiver().queueName(queue).buildClient();
        var sender = builder.sender().queueName(queue).buildClient()) {
      var message = Bus.receive(receiver, 1).get(0);
      var transaction = receiver.createTransaction();
      receiver.complete(message, new CompleteOptions().setTransactionContext(transaction));
      sender.sendMessage(new ServiceBusMessage("sent"), transaction);
      long number =
          sender.scheduleMessage(new ServiceBusMessage("scheduled"), OffsetDateTime.now().plusHours(1), transaction);
      var before = Bus.bodies(receiver.peekMessages(10, 0));
      end(receiver, transaction, ending);
      return Map.of("before", before, "scheduled", number);
    }
  }

  /** Receives from one queue, and sends to a second queue and a topic. */
  static Object across(Bus bus, String source, String queue, String topic, String ending) {
    var builder = bus.builder().enableCrossEntityTransactions();
    try (var receiver = builder.receiver().queueName(source).buildClient();
        var toQueue = builder.sender().queueName(queue).buildClient();
        var toTopic = builder.sender().topicName(topic).buildClient()) {
      var message = Bus.receive(receiver, 1).get(0);
      var transaction = receiver.createTransaction();
      toQueue.sendMessage(new ServiceBusMessage("first"), transaction);
      toTopic.sendMessage(new ServiceBusMessage("second"), transaction);
      receiver.complete(message, new CompleteOptions().setTransactionContext(transaction));
      end(receiver, transaction, ending);
    }
    return null;
  }

  static Object refusals(Bus bus, String source, String other) {
    var seen = new HashMap<String, String>();
    var plain = bus.builder();
    try (var first = plain.sender().queueName(source).buildClient();
        var second = plain.sender().queueName(other).buildClient()) {
      var transaction = first.createTransaction();
      first.sendMessages(Collections.nCopies(100, new ServiceBusMessage("x")), transaction);
      // The SDK does not report a refused send of a transaction. The commit does.
      first.sendMessage(new ServiceBusMessage("x"), transaction);
      seen.put("tooMany", refusalOf(() -> first.commitTransaction(transaction)));

      var spanning = first.createTransaction();
      first.sendMessage(new ServiceBusMessage("x"), spanning);
      second.sendMessage(new ServiceBusMessage("x"), spanning);
      seen.put("secondEntity", refusalOf(() -> first.commitTransaction(spanning)));
    }
    var crossEntity = bus.builder().enableCrossEntityTransactions();
    try (var first = crossEntity.receiver().queueName(source).buildClient();
        var second = crossEntity.receiver().queueName(other).buildClient()) {
      Bus.receive(first, 1);
      seen.put("secondReceiver", refusalOf(() -> Bus.receive(second, 1)));
    }
    return seen;
  }

  private static void end(ServiceBusReceiverClient client, ServiceBusTransactionContext transaction, String ending) {
    if (ending.equals("commit")) client.commitTransaction(transaction);
    else client.rollbackTransaction(transaction);
  }

  private static String refusalOf(Runnable work) {
    try {
      work.run();
      return "not refused";
    } catch (RuntimeException error) {
      var causes = new StringBuilder();
      for (Throwable cause = error; cause != null; cause = cause.getCause()) causes.append(cause.getMessage());
      return causes.toString();
    }
  }
}
