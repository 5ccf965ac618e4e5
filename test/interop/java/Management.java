import com.azure.core.exception.ResourceExistsException;
import com.azure.core.http.policy.HttpPipelinePolicy;
import com.azure.core.util.UrlBuilder;
import com.azure.messaging.servicebus.*;
import com.azure.messaging.servicebus.administration.*;
import com.azure.messaging.servicebus.administration.models.*;
import java.time.Duration;
import java.util.*;

/** Entities over HTTP, and rules over AMQP. */
final class Management {
  static Object manage(Bus bus, String queue, String topic) {
    var admin =
        new ServiceBusAdministrationClientBuilder()
            .connectionString(bus.connectionString())
            .addPolicy(plainHttp(bus))
            .buildClient();
    var seen = new HashMap<String, Object>();
    var created = admin.createQueue(queue, new CreateQueueOptions().setLockDuration(Duration.ofSeconds(30)));
    admin.updateQueue(created.setMaxDeliveryCount(3));
    try {
      admin.createQueue(queue);
    } catch (ResourceExistsException expected) {
      seen.put("conflict", true);
    }
    bus.send(queue, List.of(new ServiceBusMessage("x")));
    admin.createTopic(topic);
    admin.createSubscription(topic, "audit");
    var large = new SqlRuleFilter("amount > 100");
    admin.createRule(topic, "large", "audit", new CreateRuleOptions(large).setAction(new SqlRuleAction("SET large = TRUE")));

    var updated = admin.getQueue(queue);
    seen.put("queue", List.of(updated.getLockDuration().toSeconds(), updated.getMaxDeliveryCount()));
    seen.put("active", admin.getQueueRuntimeProperties(queue).getActiveMessageCount());
    seen.put("rules", admin.listRules(topic, "audit").stream().map(RuleProperties::getName).sorted().toList());
    seen.put("filter", ((SqlRuleFilter) admin.getRule(topic, "audit", "large").getFilter()).getSqlExpression());
    admin.deleteQueue(queue);
    seen.put("listedAfterDelete", admin.listQueues().stream().anyMatch(each -> each.getName().equals(queue)));
    return seen;
  }

  static Object ruleManager(Bus bus, String topic, String subscription) {
    try (var rules = bus.builder().ruleManager().topicName(topic).subscriptionName(subscription).buildClient()) {
      rules.createRule("paid", new CreateRuleOptions(new CorrelationRuleFilter().setLabel("paid")));
      rules.createRule("large", new CreateRuleOptions(new SqlRuleFilter("amount > 100")).setAction(new SqlRuleAction("SET large = TRUE")));
      rules.deleteRule("$Default");
      var seen = new HashMap<String, String>();
      for (var rule : rules.listRules()) {
        var filter = rule.getFilter();
        seen.put(
            rule.getName(),
            filter instanceof SqlRuleFilter sql ? sql.getSqlExpression() : ((CorrelationRuleFilter) filter).getLabel());
      }
      return seen;
    }
  }

  /** The administration client asks for https on its usual port even of an emulator. */
  private static HttpPipelinePolicy plainHttp(Bus bus) {
    int port = Integer.parseInt(bus.connectionString().replaceFirst("^Endpoint=[^;]*:(\\d+).*", "$1"));
    return (context, next) -> {
      var request = context.getHttpRequest();
      request.setUrl(UrlBuilder.parse(request.getUrl()).setScheme("http").setPort(port).toString());
      return next.process();
    };
  }
}
