--- Free loopback ports. A reserved port is given to nobody else, even while its server is down.
local internal = require "tenure.internal"

local ports = { DEFAULT_HOST = "127.0.0.1" }

local reservations = {}

--- Reserves a port until `release` or the end of the process. Connections to it are refused until
--- a server listens there, which must set SO_REUSEADDR, as nearly all do.
---@param host string? a loopback address
---@return integer port
function ports.reserve(host)
  host = host or ports.DEFAULT_HOST
  local port, reservation = assert(internal.reserve_port(host, 0))
  reservations[ports.address(host, port)] = reservation
  return port
end

---@param host string
---@param port integer
function ports.release(host, port)
  local address = ports.address(host, port)
  local _ <close> = reservations[address]
  reservations[address] = nil
end

---@param host string
---@param port integer
---@return string
function ports.address(host, port)
  return (host:find(":", 1, true) and "[%s]:%d" or "%s:%d"):format(host, port)
end

return ports
