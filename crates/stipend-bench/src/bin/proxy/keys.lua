-- A wrk script. Its arguments are the number of keys and the first one to send.
-- luacheck: globals init request wrk

local count, key, before, after

function init(arguments)
  count, key = tonumber(arguments[1]), tonumber(arguments[2])
  before, after = wrk.format("GET", "/v1/orders", { ["X-Key"] = "KEY" }):match("^(.*)KEY(.*)$")
end

function request()
  key = (key + 1) % count
  return before .. "user-" .. key .. after
end
