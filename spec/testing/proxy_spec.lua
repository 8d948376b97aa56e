local testing = require "tenure.testing"
local uv = require "luv"

local function eventually(fn)
  return testing.eventually(function()
    uv.run("nowait")
    return fn()
  end)
end

-- Collects what arrives on a socket.
local function peer(socket)
  local self = { socket = socket, pieces = {} }
  socket:read_start(function(_, data)
    self.pieces[#self.pieces + 1] = data
    self.ended = not data
  end)
  function self.await(text)
    eventually(function() return table.concat(self.pieces) == text end)
  end
  return self
end

describe("testing.proxy", function()
  local link, accepted, client, server

  local function connect()
    local socket, outcome = uv.new_tcp(), nil
    socket:connect(link.host, link.port, function(problem) outcome = problem or peer(socket) end)
    return eventually(function() return outcome end)
  end

  before_each(function()
    local listener, port = uv.new_tcp(), testing.free_port()
    accepted = {}
    assert(listener:bind("127.0.0.1", port))
    assert(listener:listen(8, function()
      local socket = uv.new_tcp()
      listener:accept(socket)
      accepted[#accepted + 1] = peer(socket)
    end))
    link = testing.proxy("127.0.0.1:" .. port)
    client = connect()
    server = eventually(function() return accepted[1] end)
  end)

  after_each(function()
    link:close()
    uv.walk(uv.close)
    uv.run()
  end)

  it("carries more than it buffers, and then the end of the stream", function()
    local text = ("0123456789"):rep(1500000)
    link:hold()
    client.socket:write(text)
    client.socket:shutdown()
    eventually(function() return link:held() > 4e6 end)
    link:restore()
    eventually(function() return server.ended end)
    assert.is_true(text == table.concat(server.pieces))
    eventually(function() return link:connections() == 0 end)
  end)

  it("holds one direction, and loses nothing", function()
    link:hold("replies")
    server.socket:write("reply")
    client.socket:write("request")
    server.await("request")
    eventually(function() return select(2, link:held()) == 5 end)
    assert.same({}, client.pieces)
    link:restore()
    client.await("reply")
  end)

  it("cuts both ends, and refuses until it is restored", function()
    link:cut()
    eventually(function() return client.ended and server.ended end)
    assert.equal("ECONNREFUSED", connect())
    link:restore()
    connect().socket:write("again")
    eventually(function() return accepted[2] end).await("again")
    assert.same({ 1, 2 }, { link:connections() })
  end)

  it("refuses new connections and keeps the old", function()
    link:refuse()
    assert.equal("ECONNREFUSED", connect())
    client.socket:write("still")
    server.await("still")
  end)

  it("abandons a client without telling the server", function()
    link:abandon()
    eventually(function() return client.ended end)
    server.socket:write("unheard")
    eventually(function() return select(2, link:held()) == 7 end)
    assert.is_falsy(server.ended)
    link:restore()
    eventually(function() return server.ended end)
  end)

  it("delays", function()
    link:delay(0.2)
    local began = uv.hrtime()
    client.socket:write("late")
    server.await("late")
    assert.is_true(uv.hrtime() - began >= 0.2e9)
  end)

  it("waits for a target that listens late, if it has patience", function()
    local listener, port = uv.new_tcp(), testing.free_port()
    link:close()
    link = testing.proxy("127.0.0.1:" .. port)
    local impatient = connect()
    eventually(function() return impatient.ended end)
    link:close()
    link = testing.proxy("127.0.0.1:" .. port, { patience = 60 })
    connect().socket:write("early")
    eventually(function() return link:connections() == 1 end)
    assert(listener:bind("127.0.0.1", port))
    assert(listener:listen(8, function() end))
    local socket = uv.new_tcp()
    eventually(function() return listener:accept(socket) end)
    peer(socket).await("early")
  end)

  it("reaches nothing but loopback", function()
    assert.error_matches(function() testing.proxy("0.0.0.0:1") end, "not a loopback address")
    assert.error_matches(function() testing.proxy("127.0.0.1:1,127.0.0.1:2") end, "needs one server")
  end)
end)
