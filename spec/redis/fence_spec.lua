local support = require "spec.redis.support"
local tenure = require "tenure"
local testing = require "tenure.testing"

local fails, raises = support.fails, support.raises

describe("a fenced handle", function()
  local server, db, old, new

  setup(function() server = testing.redis() end)
  teardown(function() server:close() end)
  before_each(function()
    server:call("FLUSHALL")
    db = server:connect { timeout = 30 }
    old, new = db:fenced(9), db:fenced { token = 10 }
  end)
  after_each(function() db:close() end)

  it("is refused once a newer term has written to the key", function()
    assert.same({ "OK", "OK", "OK" }, { old:set("k", "old"), new:set("k", "new"), new:set("k", "newer") })
    fails("fenced", "token 9 is older than 10", old:set("k", "stale"))
    fails("fenced", "older", old:mset("other", 1, "k", "stale"))
    assert.same({ "newer", false }, old:mget("k", "other"))
    new:del("k")
    fails("fenced", "older", old:set("k", "stale"))
    assert.equal("OK", old:set("other", 1))
  end)

  it("guards all keys at once if the fence has a name", function()
    local options = { name = "billing" }
    assert.equal(0, db:fenced(10, options):publish("news", "x"))
    fails("fenced", "older", db:fenced(9, options):set("k", 1))
    assert.equal("OK", db:fenced(9, { name = "another election" }):set("k", 1))
  end)

  it("keeps its fences under names that never change", function()
    new:set("a", 1)
    db:fenced(7, { name = "billing" }):set("a", 1)
    local keys = db:keys("tenure:*")
    table.sort(keys)
    assert.same({ "tenure:fence:{20200}:a", "tenure:named-fence:{}:billing" }, keys)
    assert.same({ "10", "7" }, db:mget(keys))
  end)

  it("compares all 64 bits of a token", function()
    db:fenced(math.maxinteger):set("k", 1)
    fails("fenced", "older", db:fenced(math.maxinteger - 1):set("k", 2))
  end)

  it("gives the replies that the plain handle gives", function()
    local function replies(handle, key)
      return {
        handle:set(key, math.maxinteger - 2),
        handle:incr(key),
        handle:set(key, 1, "NX"),
        { handle:lpush(key, 1) }, -- a failure, less its message
        handle:hincrby(key .. "h", "f", math.mininteger),
        handle:transaction(function(t)
          t:incr(key)
          t:get("none")
          t:rpush(key .. "l", "a\0", "")
          t:lpop(key .. "l", 2)
        end),
      }
    end
    local plain, fenced = replies(db, "plain"), replies(new, "fenced")
    plain[4][2], fenced[4][2] = nil, nil
    assert.same(plain, fenced)
    assert.equal(math.maxinteger, fenced[6][1])
  end)

  it("refuses a whole transaction, but a pipeline command by command", function()
    new:set("k", "new")
    local function work(p)
      p:incr("n")
      p:set("k", "stale")
    end
    fails("fenced", "older", old:transaction(work))
    fails("fenced", "older", old:transaction(work, { watch = { "n" } }))
    assert.is_false(db:get("n"))
    fails("fenced", "command 2 of 2", old:pipeline(work))
    assert.same({ "1", "new" }, db:mget("n", "k"))
    assert.is_false(new:transaction(function(t)
      work(t)
      server:call("INCR", "n")
    end, { watch = { "n" } }))
  end)

  it("guards a script, which sees only its own keys and arguments", function()
    local source = "#!lua\nredis.call('SET', KEYS[1], ARGV[1]) return {#KEYS, #ARGV}"
    assert.same({ 1, 1 }, new:script(source)({ "k" }, { "new" }))
    fails("fenced", "older", old:script(source)({ "k" }, { "stale" }))
    fails("fenced", "older", old:pipeline(function(p) p:run(old:script(source), { "k" }, { "stale" }) end))
    assert.equal("new", db:get("k"))
  end)

  it("raises rather than let a write past the fence", function()
    raises("cannot be fenced", old.eval, old, "return 1", 1, "k")
    raises("would not block", old.blpop, old, "k", 1)
    raises("has no key", old.flushall, old)
    raises("has no key", old:script("return 1"))
    raises("must both be fenced", old.pipeline, old, function(p) p:run(db:script("return 1"), { "k" }) end)
    for _, term in ipairs { false, -1, 1.5, {}, "x" } do
      raises("a term or its token", db.fenced, db, term)
    end
    raises("a term or its token", db.fenced, db, nil)
  end)

  it("takes the terms of an election", function()
    local zookeeper <close> = testing.zookeeper()
    local zk <close> = zookeeper:connect()
    local first = assert(zk:lock("/job"))
    local stale = db:fenced(first)
    assert(stale:set("k", "first"))
    first:resign()
    local second <close> = assert(zk:lock("/job"))
    fails("not_leader", "the term is over", stale:set("k", "first again"))
    fails("not_leader", "the term is over", stale:transaction(function(t) t:del("k") end))
    assert.equal("first", stale:get("k"))
    assert(db:fenced(second):set("k", "second"))
    fails("fenced", "older", db:fenced(first.token):set("k", "first again"))

    local link <close> = server:proxy()
    link:hold()
    local far <close> = assert(tenure.redis(link.address, { wait = false, timeout = 60, connect_timeout = 60 }))
    local waiting = tenure.spawn(far.incr, far:fenced(second), "n")
    fails("timeout", "still running", waiting:join(0.05))
    second:close()
    link:restore()
    fails("not_leader", "was not sent", waiting:join())
  end)

  it("is not needed for a write that waited while its term ended", function()
    local zookeeper <close> = testing.zookeeper()
    local zk <close> = zookeeper:connect()
    local link <close> = server:proxy()
    link:hold()
    local far <close> = assert(tenure.redis(link.address, { wait = false, timeout = 60, connect_timeout = 60 }))
    local writing
    local latch <close> = zk:latch("/job", {
      is_leader = function()
        writing = true
        far:incr("n")
      end,
    })
    testing.eventually(function() return writing end)
    latch:close()
    link:restore()
    assert.is_false(far:get("n"))
  end)
end)
