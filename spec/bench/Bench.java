import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import java.util.function.IntUnaryOperator;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.api.BackgroundCallback;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.leader.LeaderLatchListener;
import org.apache.curator.framework.recipes.leader.LeaderSelector;
import org.apache.curator.framework.recipes.leader.LeaderSelectorListenerAdapter;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.state.ConnectionState;

/** Curator's side of the benchmarks. subject.lua describes the commands. */
public final class Bench {
    private static final class Contender implements LeaderLatchListener {
        final CompletableFuture<Long> led = new CompletableFuture<>();
        final LeaderLatch latch;

        Contender(CuratorFramework client, String path) throws Exception {
            latch = new LeaderLatch(client, path, "bench");
            latch.addListener(this);
            latch.start();
        }

        public void isLeader() {
            led.complete(System.nanoTime());
        }

        public void notLeader() {}
    }

    private static final List<CuratorFramework> clients = new ArrayList<>();
    private static final ArrayDeque<Contender> contenders = new ArrayDeque<>();
    private static final Semaphore reconnections = new Semaphore(0);
    private static int joined;

    private static void check(boolean holds, String what) {
        if (!holds)
            throw new AssertionError(what);
    }

    private static double since(long start) {
        return (System.nanoTime() - start) / 1e9;
    }

    private static Object[] answer(Object... words) {
        return words;
    }

    private static Object[] connect(String servers, int sessions) throws Exception {
        clients.forEach(CuratorFramework::close);
        clients.clear();
        contenders.clear();
        while (clients.size() < sessions) {
            CuratorFramework client = Peer.connect(servers, 10);
            client.getConnectionStateListenable().addListener((unused, state) -> {
                if (state == ConnectionState.RECONNECTED)
                    reconnections.release();
            });
            clients.add(client);
        }
        return answer();
    }

    private static Object[] queue(String path, int count) throws Exception {
        for (int i = 0; i < count; i++) {
            CuratorFramework client = clients.get(joined++ % clients.size());
            contenders.add(new Contender(client, path));
            while (contenders.getLast().latch.getOurPath() == null)
                client.checkExists().forPath(path);
            client.checkExists().forPath(path);
        }
        return answer();
    }

    private static Object[] handover(String path, int rounds, double pause) throws Exception {
        Object[] samples = new Object[rounds];
        for (int i = 0; i < rounds; i++) {
            Contender leader = contenders.remove(), next = contenders.getFirst();
            leader.led.get();
            LockSupport.parkNanos((long) (pause * 1e9));
            check(leader.latch.hasLeadership() && !next.led.isDone(), "the first alone leads");
            long start = System.nanoTime();
            leader.latch.close();
            samples[i] = (next.led.get() - start) / 1e9;
            queue(path, 1);
        }
        return samples;
    }

    private static Object[] succeed() throws Exception {
        return answer(Peer.seconds(contenders.getLast().led.get()));
    }

    private static Object[] terms(String path, int count) throws Exception {
        AtomicInteger inside = new AtomicInteger(), terms = new AtomicInteger();
        CompletableFuture<Long> start = new CompletableFuture<>(), end = new CompletableFuture<>();
        int unmeasured = 2 * clients.size();
        List<LeaderSelector> selectors = new ArrayList<>();
        for (CuratorFramework client : clients) {
            LeaderSelector selector =
                new LeaderSelector(client, path, new LeaderSelectorListenerAdapter() {
                    public void takeLeadership(CuratorFramework unused) {
                        if (inside.incrementAndGet() != 1)
                            end.completeExceptionally(new AssertionError("two terms at once"));
                        int term = terms.incrementAndGet();
                        if (term == unmeasured || term == unmeasured + count)
                            (term == unmeasured ? start : end).complete(System.nanoTime());
                        inside.decrementAndGet();
                    }
                });
            selector.autoRequeue();
            selector.start();
            selectors.add(selector);
        }
        double elapsed = (end.get() - start.get()) / 1e9;
        selectors.forEach(LeaderSelector::close);
        return answer(elapsed);
    }

    private static Object[] locks(String path, int count) throws Exception {
        InterProcessMutex mutex = new InterProcessMutex(clients.get(0), path);
        long start = System.nanoTime();
        for (int i = 0; i < count; i++) {
            mutex.acquire();
            check(mutex.isOwnedByCurrentThread(), "the lock is held");
            mutex.release();
        }
        return answer(since(start));
    }

    private static Object[] repeat(String call, String path, int count, int size) throws Exception {
        CuratorFramework client = clients.get(0);
        byte[] data = new byte[size];
        Arrays.fill(data, (byte) 'x');
        long start = System.nanoTime();
        for (int i = 0; i < count; i++) {
            switch (call) {
            case "get" -> check(client.getData().forPath(path).length == size, "the size");
            case "exists" -> check(client.checkExists().forPath(path) != null, "it exists");
            case "children" -> check(client.getChildren().forPath(path).size() == size, "count");
            case "set" -> client.setData().forPath(path, data);
            case "create" -> client.delete().forPath(client.create().forPath(path + "/n", data));
            case "multi" -> client.transaction().forOperations(
                client.transactionOp().check().forPath(path),
                client.transactionOp().setData().forPath(path, data));
            default -> throw new IllegalArgumentException(call);
            }
        }
        return answer(since(start));
    }

    private static Object[] flood(String call, String path, int count, int size, int width)
        throws Exception {
        CuratorFramework client = clients.get(0);
        byte[] data = new byte[size];
        boolean reads = call.equals("get");
        AtomicInteger sent = new AtomicInteger(width), right = new AtomicInteger();
        CountDownLatch answered = new CountDownLatch(count);
        BackgroundCallback[] next = new BackgroundCallback[1];
        Callable<?> send = () -> reads
            ? client.getData().inBackground(next[0]).forPath(path)
            : client.setData().inBackground(next[0]).forPath(path, data);
        next[0] = (unused, event) -> {
            if (event.getResultCode() == 0 && (!reads || event.getData().length == size))
                right.incrementAndGet();
            answered.countDown();
            if (sent.incrementAndGet() <= count)
                send.call();
        };
        long start = System.nanoTime();
        for (int i = 0; i < width; i++)
            send.call();
        answered.await();
        check(right.get() == count, "every reply is right");
        return answer(since(start));
    }

    private static Object[] elect(String path, int count) throws Exception {
        long start = System.nanoTime();
        for (CuratorFramework client : clients) {
            for (int i = 1; i <= count; i++)
                contenders.add(new Contender(client, path + "/" + i));
            if (client == clients.get(0))
                for (Contender contender : contenders)
                    contender.led.get();
        }
        return answer(since(start));
    }

    private static Object[] recover(String path) throws Exception {
        reconnections.acquire();
        for (Contender contender : contenders)
            contender.latch.await();
        clients.get(0).setData().forPath(path, new byte[0]);
        return answer(Peer.seconds(System.nanoTime()));
    }

    private static Object[] disband() throws Exception {
        long start = System.nanoTime();
        while (!contenders.isEmpty())
            contenders.removeLast().latch.close();
        for (CuratorFramework client : clients)
            client.checkExists().forPath("/");
        return answer(since(start));
    }

    private static Object[] run(String[] words) throws Exception {
        IntUnaryOperator number = index -> Integer.parseInt(words[index]);
        return switch (words[0]) {
            case "connect" -> connect(words[1], number.applyAsInt(2));
            case "queue" -> queue(words[1], number.applyAsInt(2));
            case "handover" ->
                handover(words[1], number.applyAsInt(2), Double.parseDouble(words[3]));
            case "succeed" -> succeed();
            case "terms" -> terms(words[1], number.applyAsInt(2));
            case "locks" -> locks(words[1], number.applyAsInt(2));
            case "repeat" -> repeat(words[1], words[2], number.applyAsInt(3), number.applyAsInt(4));
            case "flood" -> flood(words[1], words[2], number.applyAsInt(3), number.applyAsInt(4),
                                  number.applyAsInt(5));
            case "elect" -> elect(words[1], number.applyAsInt(2));
            case "recover" -> recover(words[1]);
            case "disband" -> disband();
            default -> throw new IllegalArgumentException(words[0]);
        };
    }

    public static void main(String[] arguments) {
        Peer.serve(Bench::run);
    }
}
