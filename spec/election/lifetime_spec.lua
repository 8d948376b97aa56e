local tenure = require "tenure"
local testing = require "tenure.testing"

describe("the life of handles", function()
  local fixture = require "spec.support.zookeeper" ()
  local path
  before_each(function() path = fixture.path() end)

  for name, ending in pairs {
    ["the Lua state closes"] = "",
    ["os.exit is called"] = "os.exit(0)",
    ["os.exit closes the state"] = "os.exit(0, true)",
    ["a task calls os.exit"] = "tenure.run(os.exit, 0)",
    ["a task closes the state"] = "tenure.run(os.exit, 0, true)",
  } do
    it("gives up terms, children and sessions when " .. name, function()
      local output = assert(fixture.run(([[
        local path = %q
        local zk = assert(tenure.zookeeper(address, { session_timeout = 60, on_state = function() end }))
        local file = os.tmpname()
        assert(zk:latch(path, { leader_changed = function() end, is_leader = function()
          tenure.exec { "sh", "-c", "echo $$; exec sleep 100", stdout = file }
        end }):await(20))
        assert(zk:lock(path .. "-lock"))
        tenure.spawn(zk.lock, zk, path .. "-lock")
        for _ = 1, 50 do tenure.spawn(function() while zk:children("/") do end end) end
        local pid
        repeat tenure.sleep(0.01) pid = io.lines(file, "n")() until pid
        os.remove(file)
        print(pid)
      ]]):format(path) .. ending))
      for _, election in ipairs { path, path .. "-lock" } do
        assert.same({ {}, false }, { fixture.children(election), fixture.admin:exists(election .. ".lease") })
      end
      assert.is_nil(io.open("/proc/" .. output:match("%d+")))
    end)
  end

  it("finishes a close that was asked for in clean-up, where callbacks cannot run", function()
    local reason
    local task = tenure.spawn(function()
      local zk <close> = assert(tenure.zookeeper(fixture.server.address))
      assert(zk:latch(path, { not_leader = function(why) reason = why end }):await(20))
      reason = false
      tenure.sleep(math.huge)
    end)
    testing.eventually(function() return reason == false end)
    task:cancel()
    fixture.await_children(path, 0)
    assert.equal("closed", reason)
  end)

  it("keeps a contender that nothing refers to", function()
    local led = false
    local term = assert(fixture.connect():lock(path))
    assert(tenure.zookeeper(fixture.server.address)):selector(path, { take_leadership = function() led = true end })
    fixture.await_children(path, 2)
    collectgarbage()
    collectgarbage()
    term:close()
    testing.eventually(function() return led end)
  end)

  it("ends the session of a handle that is collected, even while it is busy", function()
    assert(fixture.admin:create(path, "", { parents = true }))
    for i = 1, 10 do
      tenure.zookeeper(fixture.server.address, { wait = false })
      local zk = assert(tenure.zookeeper(fixture.server.address, { session_timeout = 60 }))
      assert(zk:create(path .. "/" .. i, "", { ephemeral = true }))
      local observer = zk:observe(path)
      local tasks = { tenure.spawn(zk.children, zk, path), tenure.spawn(observer.leader, observer) }
      tenure.step()
      for _, task in ipairs(tasks) do task:cancel() end
    end
    testing.eventually(function()
      collectgarbage()
      return #fixture.children(path) == 0
    end)
  end)

  it("survives finalizers that use handles while the state closes", function()
    assert.equal("false\tfalse\n", (assert(fixture.run(([[
      local zk, latch
      Last = setmetatable({}, { __gc = function()
        latch:close()
        zk:close()
        print(latch:has_leadership(), (pcall(tenure.zookeeper, address)))
      end })
      zk = assert(tenure.zookeeper(address))
      latch = zk:latch(%q)
      assert(latch:await(20))
    ]]):format(path)))))
  end)

  it("hides the metamethods that could be called out of turn", function()
    local zk = fixture.connect()
    assert.equal("tenure.zookeeper", getmetatable(zk))
    assert.error_matches(function() zk.close(io.stdout) end, "tenure.zookeeper expected")
    assert.error_matches(function() zk:latch(path).await(zk) end, "tenure.latch expected")
  end)
end)
