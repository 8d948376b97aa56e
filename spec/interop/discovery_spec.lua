local java = require "spec.support.java"
local tenure = require "tenure"
local testing = require "tenure.testing"

local eventually, json = testing.eventually, tenure.json

describe("beside Curator's service discovery", function()
  local server, zk, curator

  lazy_setup(function()
    server = testing.zookeeper()
    zk = server:connect()
    curator = java.start("spec/interop/Discovery.java", server.address)
  end)

  lazy_teardown(function()
    curator:close()
    zk:close()
    server:close()
  end)

  local function ask(...)
    return assert(json.decode(curator:ask(...)[1]))
  end

  local function register(service, options)
    options.address, options.uri_spec = "127.0.0.1", "{scheme}://{address}:{port}/chat"
    local me = assert(zk:register("/services/" .. service, options))
    assert(me:await(20))
    return me
  end

  it("Curator reads our members, their updates and their departure", function()
    local me = register("ours", { id = "r1", port = 9000, load = { lobby = 2.5 }, capacity = 10 })
    local found = ask("query", "ours").r1
    local instance = found.instance
    assert.same({ "ours", "r1", "DYNAMIC" }, { instance.name, instance.id, instance.serviceType })
    assert.same({ "127.0.0.1", 9000, json.null }, { instance.address, instance.port, instance.sslPort })
    assert.is_true(instance.enabled)
    assert.near(os.time(), instance.registrationTimeUTC / 1000, 600)
    assert.equal("http://127.0.0.1:9000/chat", found.uri)
    assert(me:update { port = 9001, ssl_port = 9443 } and me:await(20))
    assert.equal("https://127.0.0.1:9001/chat", ask("query", "ours").r1.uri)
    me:close()
    assert.same({}, ask("query", "ours"))
  end)

  it("Curator reads every kind of payload that we write", function()
    local cases = {
      string = { "café 😀", "java.lang.String" },
      integer = { 7, "java.lang.Integer" },
      long = { 1 << 40, "java.lang.Long" },
      float = { 0.1, "java.lang.Double" },
      boolean = { false, "java.lang.Boolean" },
      empty = { {}, "java.util.LinkedHashMap" },
      map = { { zone = "a", tags = { "x", "y" }, limits = { users = 5 } }, "java.util.LinkedHashMap" },
      list = { { 1, "two", { three = 3 }, { 4 } }, "java.util.ArrayList" },
      empty_list = { json.array(), "java.util.ArrayList" },
    }
    for id, case in pairs(cases) do
      register("payloads", { id = id, port = 1, payload = case[1] })
    end
    register("payloads", { id = "bean", port = 1, payload = { ["@class"] = "Discovery$Details", region = "south" } })
    cases.bean = { { region = "south", shards = 3 }, "Discovery$Details" }
    local found = ask("query", "payloads")
    for id, case in pairs(cases) do
      assert.same(case, { found[id].payload, found[id].class })
    end
  end)

  it("Curator's provider passes over a member that we disable", function()
    register("drained", { id = "a", port = 1 })
    register("drained", { id = "b", port = 2, enabled = false })
    register("drained", { id = "c", port = 3, enabled = true })
    assert.same({ "a", "c" }, ask("provide", "drained"))
  end)

  it("we read Curator's instances, their updates and their departure", function()
    local events = {}
    local group <close> = zk:group("/services/theirs", {
      on_change = function(event)
        events[#events + 1] = event.type .. " " .. event.member.port
      end,
    })
    for step, command in ipairs { "register", "update", "unregister" } do
      ask(command, "theirs", "j1", 8000 + step, "none", "DYNAMIC")
      eventually(function()
        return events[step]
      end)
      if step == 1 then
        local member = assert(group:pick "least_loaded")
        assert.same(
          { "j1", "theirs", "127.0.0.1", "DYNAMIC", "{scheme}://{address}:{port}/v1", 0, true },
          { member.id, member.name, member.address, member.service_type, member.uri_spec, member.load, member.enabled }
        )
        assert.near(os.time(), member.registered_at / 1000, 600)
        assert.is_nil(member.payload)
      end
    end
    assert.same({ "joined 8001", "updated 8002", "left 8002" }, events)
  end)

  it("we read every kind of payload and instance that Curator writes", function()
    local payloads = {
      string = "café",
      long = 1 << 60,
      list = { 1, "two" },
      map = { ["@class"] = "java.util.HashMap", zone = "a" },
      bean = { ["@class"] = "Discovery$Details", region = "north", shards = 3 },
    }
    for kind in pairs(payloads) do
      ask("register", "kinds", kind, 1, kind, kind == "map" and "PERMANENT" or "DYNAMIC")
    end
    ask("register", "kinds", "z", 1, "none", "DYNAMIC_SEQUENTIAL")
    assert(zk:sync "/services")
    local group <close> = zk:group "/services/kinds"
    assert(group:await(20))
    for kind, payload in pairs(payloads) do
      assert.same(payload, group:get(kind).payload)
    end
    assert.matches("^z%d+$", group:members()[6].id)
  end)

  it("we leave Curator's instance alone if we have its id", function()
    ask("register", "shared", "same", 8000, "none", "DYNAMIC")
    local me <close> = zk:register("/services/shared", { id = "same", port = 9000, uri_spec = "{port}" })
    eventually(function()
      return select(3, me:await(0.01)) == "duplicate_id"
    end)
    assert.equal(8000, ask("query", "shared").same.instance.port)
    ask("unregister", "shared", "same", 8000, "none", "DYNAMIC")
    assert(me:await(20))
    assert.equal(9000, ask("query", "shared").same.instance.port)
  end)

  it("raw members and Curator's GroupMember see each other", function()
    local me <close> = zk:register("/crew", { id = "lua", data = "ours" })
    assert(me:await(20))
    ask("join", "/crew", "java", "theirs")
    local group <close> = zk:group "/crew"
    eventually(function()
      return group:get("java").data == "theirs" and ask("members").lua == "ours"
    end)
  end)
end)
