-- The start of `decide.lua` and of `take.lua`. Both are ports of src/arithmetic, and a property
-- test checks that they give its results.
--
-- KEYS     The batch's keys, whose states are in the form of src/stores/encoding.rs.
-- Returns  Lines: the time's seconds, its microseconds, and each key's state from before the batch.
--          The client computes the verdicts from those.
--
-- Times are in microseconds. Numbers are doubles, so every exact value must stay below 2^53. They
-- are formatted with `%d`, which is twice as fast as `%.0f` but needs a 64-bit server.
-- In Lua 5.4, `%d` refuses a fraction.
-- luacheck: ignore 211 241

local MAX_NUMBER, MAX_COUNT, MAX_SPENT = 2 ^ 53 - 1, 1e12, 4e12

local call, try, keys = redis.call, redis.pcall, KEYS
local floor, fmod, format, match = math.floor, math.fmod, string.format, string.match

local lines = call('TIME')
local now = lines[1] * 1e6 + lines[2]

-- '' is a full allowance.
local function get(key)
  local text = try('GET', key) or ''
  if type(text) == 'string' then return text end
  if not match(text.err, 'WRONGTYPE') then error(text) end
  return '?'
end

-- With no lifetime, it is kept for ever.
local function set(key, text, lifetime)
  if not lifetime then return call('SET', key, text) end
  if lifetime <= 0 then return call('DEL', key) end
  -- Add 2 ms, because both `floor` and Redis's own clock round down.
  local milliseconds = (lifetime < MAX_NUMBER - now and lifetime or MAX_NUMBER - now) / 1000 + 2
  return call('SET', key, text, 'PX', format('%d', floor(milliseconds)))
end

-- Of a state that cannot be read, only the version is returned, for the error message.
local function version_of(text)
  return match(text .. ' ', '^(%d+) ') or '?'
end

-- `whole + part / window` requests were spent at `at`. Returns nothing if the text is unreadable.
local function read_bucket(text, window)
  if text == '' then return 0, 0, 1, 0 end
  local whole, part, rate, at = match(text, '^0*1 b (%d+) (%d+) (%d+) (%d+)$')
  if not whole then return end
  whole, part, rate, at = whole + 0, part + 0, rate + 0, at + 0
  if whole <= MAX_SPENT and part < window and rate >= 1 and rate <= MAX_COUNT
      and at <= MAX_NUMBER then
    return whole, part, rate, at
  end
end

-- What is still spent after the refill of `elapsed`, which earns elapsed * rate / window. A
-- quotient too large to be exact refills any bucket completely, so its error does not matter.
local function refilled(whole, part, elapsed, rate, window)
  local product, quotient, remainder = elapsed * rate, 0, 0
  if product <= MAX_NUMBER then
    remainder = fmod(product, window)
    quotient = (product - remainder) / window
  else
    -- Long multiplication in base 128: a window is below 2^45, so each sum is below 2^53.
    local rest = fmod(elapsed, window)
    for shift = 35, 0, -7 do
      local sum = remainder * 128 + rest * fmod(floor(rate / 2 ^ shift), 128)
      remainder = fmod(sum, window)
      quotient = quotient * 128 + (sum - remainder) / window
    end
    quotient = quotient + (elapsed - rest) / window * rate
  end
  whole, part = whole - quotient, part - remainder
  if part < 0 then whole, part = whole - 1, part + window end
  if whole < 0 then return 0, 0 end
  return whole, part
end
