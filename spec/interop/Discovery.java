import com.fasterxml.jackson.databind.ObjectMapper;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.TreeSet;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.recipes.nodes.GroupMember;
import org.apache.curator.x.discovery.ServiceDiscovery;
import org.apache.curator.x.discovery.ServiceDiscoveryBuilder;
import org.apache.curator.x.discovery.ServiceInstance;
import org.apache.curator.x.discovery.ServiceType;
import org.apache.curator.x.discovery.UriSpec;

/** Curator's service discovery under /services: one command a line, each answered in JSON. */
public class Discovery
{
    public static class Details
    {
        public String region = "north";
        public int shards = 3;
    }

    static CuratorFramework client;
    static ServiceDiscovery<Object> discovery;
    static GroupMember groupMember;

    static Object payload(String kind)
    {
        return switch (kind)
        {
            case "string" -> "caf\u00e9";
            case "long" -> 1L << 60;
            case "list" -> new ArrayList<>(List.of(1, "two"));
            case "map" -> new HashMap<>(Map.of("zone", "a"));
            case "bean" -> new Details();
            default -> null;
        };
    }

    /** From the words: name, id, port, kind of payload, type. */
    static ServiceInstance<Object> instance(String[] words) throws Exception {
        return ServiceInstance.builder().name(words[1]).id(words[2]).address("127.0.0.1")
                .port(Integer.parseInt(words[3])).payload(payload(words[4]))
                .serviceType(ServiceType.valueOf(words[5]))
                .uriSpec(new UriSpec("{scheme}://{address}:{port}/v1")).build();
    }

    static Object query(String name) throws Exception {
        var found = new TreeMap<String, Object>();
        for (var instance : discovery.queryForInstances(name))
                {
                    Object payload = instance.getPayload();
                    found.put(instance.getId(),
                              Map.of("instance", instance, "uri", instance.buildUriSpec(), "class",
                                     payload == null ? "null" : payload.getClass().getName(),
                                     "payload", payload == null ? "null" : payload));
                }
                return found;
            }

            static Object provide(String name) throws Exception
            {
                try (var provider = discovery.serviceProviderBuilder().serviceName(name).build()) {
                    provider.start();
                    var ids = new TreeSet<String>();
                    for (int i = 0; i < 20; i++)
                        ids.add(provider.getInstance().getId());
                    return ids;
                }
            }

            static Object run(String[] words) throws Exception
            {
                switch (words[0]) {
                case "query":
                    return query(words[1]);
                case "provide":
                    return provide(words[1]);
                case "register":
                    discovery.registerService(instance(words));
                    return true;
                case "update":
                    discovery.updateService(instance(words));
                    return true;
                case "unregister":
                    discovery.unregisterService(instance(words));
                    return true;
                case "join":
                    groupMember = new GroupMember(client, words[1], words[2], words[3].getBytes());
                    groupMember.start();
                    return true;
                case "members":
                    var members = new TreeMap<String, String>();
                    groupMember.getCurrentMembers().forEach(
                        (id, data) -> members.put(id, new String(data)));
                    return members;
                default:
                    throw new IllegalArgumentException(words[0]);
                }
            }

            public static void main(String[] arguments) throws Exception
            {
                client = Peer.connect(arguments[0], 30);
                discovery = ServiceDiscoveryBuilder.builder(Object.class)
                                .client(client)
                                .basePath("/services")
                                .build();
                discovery.start();
                var json = new ObjectMapper();
                Peer.serve(words -> new Object[] {json.writeValueAsString(run(words))});
            }
    }
