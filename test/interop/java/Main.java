import static java.util.Map.entry;

import java.util.Arrays;
import java.util.Map;

/** Runs one named scenario with Microsoft's Java SDK and prints what it saw as JSON. */
public final class Main {
  interface Scenario {
    Object run(Bus bus, String[] args) throws Exception;
  }

  private static final Map<String, Scenario> SCENARIOS =
      Map.ofEntries(
          entry("settle", (bus, args) -> Messaging.settle(bus, args[0])),
          entry("sessions", (bus, args) -> Messaging.sessions(bus, args[0])),
          entry("schedule", (bus, args) -> Messaging.schedule(bus, args[0])),
          entry("rules", (bus, args) -> Messaging.rules(bus, args[0], args[1])),
          entry("refusals", (bus, args) -> Messaging.refusals(bus, args[0])),
          entry("processor", (bus, args) -> Processors.plain(bus, args[0], Integer.parseInt(args[1]))),
          entry("session-processor", (bus, args) -> Processors.sessions(bus, args[0])),
          entry("throughput", Throughput::measure),
          entry("manage", (bus, args) -> Management.manage(bus, args[0], args[1])),
          entry("rule-manager", (bus, args) -> Management.ruleManager(bus, args[0], args[1])),
          entry("transaction", (bus, args) -> Transactions.local(bus, args[0], args[1])),
          entry("transaction-across", (bus, args) -> Transactions.across(bus, args[0], args[1], args[2], args[3])),
          entry("transaction-refusals", (bus, args) -> Transactions.refusals(bus, args[0], args[1])),
          entry("emit", (bus, args) -> NestPeer.emit(bus, args[0], args[1], args[2])),
          entry("consume", (bus, args) -> NestPeer.consume(bus, args[0])),
          entry("request", (bus, args) -> NestPeer.request(bus, args[0], args[1], args[2], args[3])),
          entry("respond", (bus, args) -> NestPeer.respond(bus, args[0])));

  public static void main(String[] args) {
    // The SDK's threads would keep the process alive, hence the explicit exits.
    try {
      var bus = new Bus(System.getenv("SERVICE_BUS_CONNECTION_STRING"));
      var seen = SCENARIOS.get(args[0]).run(bus, Arrays.copyOfRange(args, 1, args.length));
      System.out.println(Bus.JSON.writeValueAsString(seen));
      System.exit(0);
    } catch (Throwable error) {
      error.printStackTrace();
      System.exit(1);
    }
  }
}
