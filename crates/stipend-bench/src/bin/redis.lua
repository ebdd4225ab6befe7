-- The peer: about the least that an exact bucket can do in one script call for each decision.
--
-- KEYS[1]  Holds the time at which the bucket is full, in microseconds.
-- ARGV     The microseconds that earn one request, and the capacity.
-- Returns  Whether the request passes, what remains, and the microseconds until full.

local interval, capacity = tonumber(ARGV[1]), tonumber(ARGV[2])
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
local owed = math.max((tonumber(redis.call('GET', KEYS[1])) or 0) - now, 0) + interval
if owed > interval * capacity then return { 0, 0, owed - interval } end
redis.call('SET', KEYS[1], now + owed, 'PX', math.ceil(owed / 1000))
return { 1, capacity - owed / interval, owed }
