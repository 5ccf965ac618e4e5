import com.azure.messaging.servicebus.ServiceBusClientBuilder;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;

/** For the benchmark: the processor with a 5 ms handler, 16 at once. The first quarter warms up. */
final class Throughput {
  static Object measure(Bus bus, String[] args) throws Exception {
    int count = Integer.parseInt(args[1]);
    int warmUp = count / 4;
    var done = new AtomicInteger();
    var startedAt = new AtomicLong();
    var rate = new CompletableFuture<Double>();

    new ServiceBusClientBuilder()
        .connectionString(System.getenv("SERVICE_BUS_CONNECTION_STRING"))
        .processor()
        .queueName(args[0])
        .maxConcurrentCalls(16)
        .prefetchCount(Integer.parseInt(args[2]))
        .processMessage(
            context -> {
              LockSupport.parkNanos(5_000_000);
              int number = done.incrementAndGet();
              if (number == warmUp) startedAt.set(System.nanoTime());
              if (number == count) rate.complete((count - warmUp) * 1e9 / (System.nanoTime() - startedAt.get()));
            })
        .processError(context -> rate.completeExceptionally(context.getException()))
        .buildProcessorClient()
        .start();
    return Map.of("rate", rate.get());
  }
}
