import com.azure.messaging.servicebus.*;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import java.util.stream.IntStream;

/** {@code ServiceBusProcessorClient}, with and without sessions. */
final class Processors {
  /** The handler of the first message fails once, so that the processor abandons it. */
  static Object plain(Bus bus, String queue, int count) throws InterruptedException {
    bus.send(queue, IntStream.range(0, count).mapToObj(n -> new ServiceBusMessage(String.valueOf(n))).toList());
    var attempts = new ConcurrentHashMap<String, Integer>();
    var errors = new CopyOnWriteArrayList<String>();
    var done = new CountDownLatch(count);
    run(
        done,
        bus.builder()
            .processor()
            .queueName(queue)
            .maxConcurrentCalls(8)
            .processMessage(
                context -> {
                  var body = Bus.body(context.getMessage());
                  if (attempts.merge(body, 1, Integer::sum) == 1 && body.equals("0")) {
                    throw new IllegalStateException("first attempt");
                  }
                  context.complete();
                  done.countDown();
                })
            .processError(context -> errors.add(context.getErrorSource().toString()))
            .buildProcessorClient());
    int handled = attempts.size();
    attempts.values().removeIf(times -> times == 1);
    return Map.of("handled", handled, "repeated", attempts, "errors", errors);
  }

  /** Four sessions share two slots, so idle sessions must be released and the next ones accepted. */
  static Object sessions(Bus bus, String queue) throws InterruptedException {
    for (var session : List.of("a", "b", "c", "d")) {
      bus.send(queue, IntStream.range(0, 10).mapToObj(n -> new ServiceBusMessage(String.valueOf(n)).setSessionId(session)).toList());
    }
    var seen = new ConcurrentHashMap<String, String>();
    var errors = new CopyOnWriteArrayList<String>();
    var done = new CountDownLatch(40);
    run(
        done,
        bus.builder()
            .sessionProcessor()
            .queueName(queue)
            .maxConcurrentSessions(2)
            .sessionIdleTimeout(Duration.ofSeconds(1))
            .disableAutoComplete()
            .processMessage(
                context -> {
                  seen.merge(context.getMessage().getSessionId(), Bus.body(context.getMessage()), String::concat);
                  context.complete();
                  done.countDown();
                })
            .processError(context -> errors.add(context.getException().toString()))
            .buildProcessorClient());
    return Map.of("sessions", seen, "errors", errors);
  }

  static void run(CountDownLatch done, ServiceBusProcessorClient processor) throws InterruptedException {
    try (processor) {
      processor.start();
      if (!done.await(Bus.WAIT.toSeconds(), TimeUnit.SECONDS)) {
        throw new IllegalStateException(done.getCount() + " messages were never handled");
      }
    }
  }
}
