import com.fasterxml.jackson.databind.ObjectMapper;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.recipes.cache.CuratorCache;
import org.apache.curator.framework.recipes.cache.CuratorCacheListener;
import org.apache.curator.framework.state.ConnectionState;
import org.apache.curator.x.discovery.ServiceDiscoveryBuilder;
import org.apache.curator.x.discovery.strategies.RandomStrategy;
import org.apache.curator.x.discovery.strategies.RoundRobinStrategy;

/** Curator's part in watch.lua, which describes the commands. */
public class WatchCurator
{
    static final BlockingQueue<Long> events = new LinkedBlockingQueue<>();
    static CuratorFramework reader, writer, follower;
    static CuratorCache followed;
    static volatile long reconnectedAt;

    static CuratorCache open(CuratorFramework client, String path) throws Exception
    {
        var cache = CuratorCache.build(client, path);
        var loaded = new CountDownLatch(1);
        cache.listenable().addListener(
            CuratorCacheListener.builder().forInitialized(loaded::countDown).build());
        cache.start();
        loaded.await();
        return cache;
    }

    static CuratorCache listen(CuratorFramework client, String path) throws Exception
    {
        var cache = open(client, path);
        events.clear();
        cache.listenable().addListener((type, before, after) -> events.add(System.nanoTime()));
        return cache;
    }

    static Object load(String path) throws Exception
    {
        long start = System.nanoTime();
        try (var cache = open(reader, path)) {
            double seconds = (System.nanoTime() - start) / 1e9;
            int bytes = cache.stream().mapToInt(node -> node.getData().length).sum();
            return Map.of("seconds", seconds, "nodes", cache.size(), "bytes", bytes);
        }
    }

    static double timeEvent(Callable<?> write) throws Exception
    {
        long start = System.nanoTime();
        write.call();
        return (events.take() - start) / 1e9;
    }

    static Object latency(String group, int count, byte[] data) throws Exception
    {
        List<Double> join = new ArrayList<>(), update = new ArrayList<>(),
                     leave = new ArrayList<>();
        String path = group + "/extra";
        try (var cache = listen(reader, group)) {
            for (int i = 0; i < count; i++) {
                join.add(timeEvent(() -> writer.create().forPath(path, data)));
                update.add(timeEvent(() -> writer.setData().forPath(path, data)));
                leave.add(timeEvent(() -> writer.delete().forPath(path)));
            }
            return Map.of("join", join, "update", update, "leave", leave, "size", cache.size() - 1);
        }
    }

    static Object follow(String servers, String path) throws Exception
    {
        follower = Peer.connect(servers, 30);
        follower.getConnectionStateListenable().addListener((client, state) -> {
            if (state == ConnectionState.RECONNECTED)
                reconnectedAt = System.nanoTime();
        });
        followed = listen(follower, path);
        return Map.of();
    }

    static Object recover(int changes) throws Exception
    {
        long last = 0;
        for (int i = 0; i < changes; i++)
            last = events.take();
        int nodes = followed.size();
        followed.close();
        follower.close();
        return Map.of("seconds", (last - reconnectedAt) / 1e9, "nodes", nodes);
    }

    static Object picks(String group, String strategy, int count) throws Exception
    {
        int slash = group.lastIndexOf('/');
        try (var discovery = ServiceDiscoveryBuilder.builder(Void.class)
                                 .client(reader)
                                 .basePath(group.substring(0, slash))
                                 .build()) {
            var provider =
                discovery.serviceProviderBuilder()
                    .serviceName(group.substring(slash + 1))
                    .providerStrategy(strategy.equals("random") ? new RandomStrategy<>()
                                                                : new RoundRobinStrategy<>())
                    .build();
            provider.start();
            Set<String> picked = new HashSet<>();
            long start = System.nanoTime();
            for (int i = 0; i < count; i++)
                picked.add(provider.getInstance().getId());
            return Map.of("rate", count * 1e9 / (System.nanoTime() - start), "picked",
                          picked.size());
        }
    }

    public static void main(String[] arguments) throws Exception
    {
        reader = Peer.connect(arguments[0], 30);
        writer = Peer.connect(arguments[0], 30);
        var json = new ObjectMapper();
        Peer.serve(words -> new Object[] {json.writeValueAsString(switch (words[0]) {
            case "load" -> load(words[1]);
            case "latency" -> latency(words[1], Integer.parseInt(words[2]), words[3].getBytes());
            case "follow" -> follow(words[1], words[2]);
            case "recover" -> recover(Integer.parseInt(words[1]));
            case "picks" -> picks(words[1], words[2], Integer.parseInt(words[3]));
            default -> throw new IllegalArgumentException(words[0]);
        })});
    }
}
