-- Decides any batch of calls, in order. It follows `common.lua`.
--
-- ARGV[1]  The calls, packed as CALL, then CHARGE and its list for each charge.
-- Returns  Only the time, with nothing written, if the boundaries do not cover the server's time.
-- luacheck: read globals MAX_NUMBER MAX_SPENT fmod format get keys lines match now
-- luacheck: read globals read_bucket refilled set version_of
-- luacheck: ignore 122

-- Operation, number of charges, times to repeat the call.
local CALL = '<BHH'
-- Key's index, kind, window, count, capacity, amount, `id_or_time`, length of the list. The amount
-- is the cost, or in a settlement the true cost minus what was paid. `id_or_time` is a lease's id
-- or the time of payment. In a refund, `capacity` is what was paid. The list has the boundaries of
-- calendar periods, or the leases to renew.
local CHARGE = '<I4BdddddI4'
local TAKE, PEEK, RENEW, RESET, SETTLE_ONCE, GRANT = 1, 2, 4, 5, 6, 7 -- 3 is a settlement.

local MAX_GRANTED, MAX_PARTS, LEASE, MAX_PERIOD_SKEW, DAY = 3e12, 64, 10e6, 300e6, 86400e6

local ceil, max, min, tonumber = math.ceil, math.max, math.min, tonumber

-- Every kind has these functions, and a state's `at` is when it was last written.
--   read(text, charge)          the state; nil if the text is unreadable. '' is a full allowance.
--   rewind(state, charge)       moves the state's times back to now
--   spent(state, charge)        whole requests spent, rounded up, less what was granted
--   add(state, charge)          takes, settles, grants or renews; it always follows `spent`
--   adopt(state, charge)        optional: follows a changed limit, and returns whether it did
--   reset(state, charge)        optional: forgets what was spent, and keeps what was granted
--   write(state)                the text, and its time to live; nil is for ever

-- For the kinds that store pairs of numbers.
local function read_pairs(text, letter)
  local numbers = {}
  local position = text == '' and 1 or match(text, '^0*1 ' .. letter .. '()')
  while position and position <= #text do
    local first, second
    first, second, position = match(text, '^ (%d+) (%d+)()', position)
    first, second = tonumber(first), tonumber(second)
    if not position or max(first, second) > MAX_NUMBER then return nil end
    numbers[#numbers + 1] = { first, second }
  end
  return position and numbers
end

local function write_pairs(numbers, letter)
  local words = { '1 ' .. letter }
  for index, pair in ipairs(numbers) do
    words[index + 1] = format('%d %d', pair[1], pair[2])
  end
  return table.concat(words, ' ')
end

local function retain(list, is_kept)
  local kept = {}
  for _, item in ipairs(list) do
    if is_kept(item) then kept[#kept + 1] = item end
  end
  return kept
end

local function bucket()
  local function refill(state, charge, rate)
    if charge.whole + charge.part == 0 or state.at < now then state.at = now end
    state.whole, state.part, state.rate = charge.whole, charge.part, rate
  end

  -- Only the part of the estimate that the refill has not returned is refunded.
  local function refund(state, charge)
    local elapsed, window = max(state.at - charge.id_or_time, 0), charge.window
    local rate = max(state.rate, charge.count)
    local unreturned, fraction = refilled(charge.capacity, 0, elapsed, rate, window)
    if unreturned >= -charge.amount then unreturned, fraction = -charge.amount, 0 end
    local whole, part = state.whole - unreturned, state.part - fraction
    if part < 0 then whole, part = whole - 1, part + window end
    if whole < 0 then whole, part = 0, 0 end
    state.whole, state.part = whole, part
  end

  return {
    read = function(text, charge)
      local whole, part, rate, at = read_bucket(text, charge.window)
      return whole and { whole = whole, part = part, rate = rate, at = at, window = charge.window }
    end,
    rewind = function(state) state.at = now end,
    spent = function(state, charge)
      local whole, part = state.whole, state.part
      if state.at < now then
        whole, part = refilled(whole, part, now - state.at, state.rate, charge.window)
      end
      charge.whole, charge.part = whole, part
      return part > 0 and whole + 1 or whole
    end,
    add = function(state, charge, operation)
      if charge.amount < 0 then return refund(state, charge) end
      local whole, part = charge.whole, charge.part
      refill(state, charge, (operation == TAKE or whole + part == 0) and charge.count or state.rate)
      state.whole = whole + charge.amount
      if state.whole >= MAX_SPENT then state.whole, state.part = MAX_SPENT, 0 end
    end,
    adopt = function(state, charge)
      if charge.count == state.rate or state.whole + state.part == 0 then return false end
      refill(state, charge, charge.count)
      return true
    end,
    write = function(state)
      return format('1 b %d %d %d %d', state.whole, state.part, state.rate, state.at),
          state.at - now + (state.whole * state.window + state.part) / state.rate
    end,
  }
end

-- `parts` holds the sub-windows as { time of last admission, spent }, oldest first.
local function strict()
  local function set_parts(state, parts)
    state.parts, state.at, state.total = parts, 0, 0
    for _, part in ipairs(parts) do
      state.at = part[1]
      if part[1] + state.window > now then state.total = state.total + part[2] end
    end
    return state
  end

  local function in_same_part(one, other, window)
    local width = ceil(window / 60)
    return one - fmod(one, width) == other - fmod(other, width)
  end

  return {
    read = function(text, charge)
      local parts = read_pairs(text, 's')
      if not parts or #parts > MAX_PARTS then return nil end
      for index, part in ipairs(parts) do
        if part[2] > MAX_SPENT or index > 1 and part[1] < parts[index - 1][1] then return nil end
      end
      return set_parts({ window = charge.window }, parts)
    end,
    rewind = function(state)
      for _, part in ipairs(state.parts) do part[1] = max(part[1] - (state.at - now), 0) end
      set_parts(state, state.parts)
    end,
    spent = function(state) return state.total end,
    add = function(state, charge, operation)
      local parts, window, amount = state.parts, state.window, charge.amount
      while parts[1] and parts[1][1] + window <= now do table.remove(parts, 1) end
      if amount > 0 then
        local newest, at = parts[#parts], max(now, state.at)
        if not (newest and in_same_part(newest[1], at, window)) then
          newest = { at, 0 }
          parts[#parts + 1] = newest
        end
        amount = min(amount, MAX_SPENT - newest[2])
        newest[1], newest[2] = at, newest[2] + amount
        state.at, state.total = at, state.total + amount
      end
      if operation ~= TAKE then
        for _, part in ipairs(parts) do
          if amount < 0 and in_same_part(part[1], charge.id_or_time, window) then
            part[2] = max(part[2] + amount, 0)
            break
          end
        end
        set_parts(state, retain(parts, function(part) return part[2] > 0 end))
      end
    end,
    write = function(state)
      return write_pairs(state.parts, 's'), state.at + state.window - now
    end,
  }
end

local is_period_unknown = false

-- With `has_member_calendar`, the key is shared and each of its users brings their own calendar.
local function fixed(has_member_calendar)
  -- A single boundary means that every period is exactly one window long.
  local function period(charge, at)
    local boundaries = charge.list
    if #boundaries == 1 then
      local start = at - fmod(at - boundaries[1], charge.window)
      if start > at then start = start - charge.window end
      return start, start + charge.window
    end
    for index = 2, #boundaries do
      local start, ends = boundaries[index - 1], boundaries[index]
      if start <= at and at < ends then return start, ends end
    end
    is_period_unknown = true
    return at, at
  end

  -- Returns what is spent and granted, the time, the end of the period, and how long to keep it
  -- after that.
  local function current(state, charge)
    local at = max(now, state.at)
    local start, ends = period(charge, at)
    local is_running = at < state.ends
    if has_member_calendar then
      if is_running then return state.spent, state.granted, at, state.ends, charge.window end
      return 0, 0, at, start < state.ends and state.ends + ends - start or ends, charge.window
    end
    if ends > state.ends then start = start + min(DAY, charge.window / 8) end
    ends = max(ends, state.ends)
    if is_running and state.at >= start then return state.spent, state.granted, at, ends, 0 end
    return 0, 0, at, ends, 0
  end

  local function advance(state, charge)
    state.spent, state.granted, state.at, state.ends, state.kept_for = current(state, charge)
  end

  return {
    read = function(text)
      if text == '' then return { spent = 0, granted = 0, at = 0, ends = 0 } end
      local spent, at, ends = match(text, '^0*1 f (%d+) (%d+) (%d+)$')
      local granted = 0
      if not spent then
        spent, at, ends, granted = match(text, '^0*2 f (%d+) (%d+) (%d+) (%d+)$')
      end
      if spent and spent + 0 <= MAX_SPENT and granted + 0 <= MAX_GRANTED
          and max(at + 0, ends + 0) <= MAX_NUMBER then
        return { spent = spent + 0, granted = granted + 0, at = at + 0, ends = ends + 0 }
      end
    end,
    rewind = function(state, charge) state.at, state.ends = now, select(2, period(charge, now)) end,
    spent = function(state, charge)
      local spent, granted = current(state, charge)
      return spent - granted
    end,
    max_skew = MAX_PERIOD_SKEW,
    add = function(state, charge, operation)
      local at = max(now, state.at)
      if operation == TAKE or operation == GRANT or at >= state.ends then advance(state, charge) end
      if operation == GRANT then
        state.granted = min(state.granted + charge.amount, MAX_GRANTED)
        return
      end
      state.kept_for = has_member_calendar and charge.window or 0
      if charge.amount < 0 then
        local start, ends = period(charge, at)
        if ends ~= state.ends then
          start = max(state.ends - (ends - start), 0) + charge.window / 8
        end
        if charge.id_or_time < start then return end
      end
      state.spent = min(max(state.spent + charge.amount, 0), MAX_SPENT)
    end,
    adopt = function(state, charge)
      local spent, granted, _, ends = current(state, charge)
      if spent + granted == 0 or ends == state.ends then return false end
      advance(state, charge)
      return true
    end,
    reset = function(state, charge)
      advance(state, charge)
      state.spent = 0
      if state.granted == 0 then state.at, state.ends = 0, 0 end
    end,
    write = function(state)
      local spent, lifetime = state.spent, state.ends + (state.kept_for or 0) - now
      if state.granted > 0 then
        return format('2 f %d %d %d %d', spent, state.at, state.ends, state.granted), lifetime
      end
      return format('1 f %d %d %d', spent, state.at, state.ends), spent > 0 and lifetime or 0
    end,
  }
end

-- No figure depends on the clock, so `at` is 0 and the state is never rewound.
local function total()
  return {
    read = function(text)
      local spent, granted, granted_at = 0, 0, 0
      if text ~= '' then spent, granted, granted_at = match(text, '^0*1 t (%d+) (%d+) (%d+)$') end
      if spent and spent + 0 <= MAX_SPENT and granted + 0 <= MAX_GRANTED
          and granted_at + 0 <= MAX_NUMBER then
        return { spent = spent + 0, granted = granted + 0, granted_at = granted_at + 0, at = 0 }
      end
    end,
    spent = function(state) return state.spent - state.granted end,
    add = function(state, charge, operation)
      local spent, granted = state.spent + charge.amount, state.granted
      if operation == GRANT then
        spent = state.spent - granted - charge.amount
        granted, state.granted_at = max(-spent, 0), min(max(now, state.granted_at + 1), MAX_NUMBER)
      elseif spent < 0 and charge.id_or_time <= state.granted_at then
        granted = granted - spent
      end
      state.spent, state.granted = min(max(spent, 0), MAX_SPENT), min(granted, MAX_GRANTED)
    end,
    reset = function(state) state.spent = 0 end,
    write = function(state)
      if state.spent + state.granted + state.granted_at == 0 then return '', 0 end
      return format('1 t %d %d %d', state.spent, state.granted, state.granted_at)
    end,
  }
end

-- `leases` holds { id, expiry }, and `live` counts those that have not expired.
local function concurrent()
  local function set_leases(state, leases)
    local latest, live = 0, 0
    for _, lease in ipairs(leases) do
      latest = max(latest, lease[2])
      if lease[2] > now then live = live + 1 end
    end
    state.leases, state.at, state.live = leases, latest - LEASE, live
    return state
  end

  return {
    read = function(text)
      local leases = read_pairs(text, 'c')
      return leases and set_leases({}, leases)
    end,
    rewind = function(state)
      for _, lease in ipairs(state.leases) do lease[2] = min(lease[2], now + LEASE) end
      set_leases(state, state.leases)
    end,
    spent = function(state) return state.live end,
    add = function(state, charge, operation)
      local leases, id = state.leases, charge.id_or_time
      if state.live < #leases then
        leases = retain(leases, function(lease) return lease[2] > now end)
      end
      if operation == TAKE then
        leases[#leases + 1] = { id, now + LEASE }
      elseif operation == RENEW then
        local is_held = {}
        for _, held in ipairs(charge.list or {}) do is_held[held] = true end
        for _, lease in ipairs(leases) do
          if is_held[lease[1]] then lease[2] = now + LEASE end
        end
      else
        leases = retain(leases, function(lease) return lease[1] ~= id end)
      end
      state.leases, state.live = leases, #leases
    end,
    write = function(state)
      return write_pairs(state.leases, 'c'), set_leases(state, state.leases).at + LEASE - now
    end,
  }
end

-- Redis runs the whole script on every call, so only the kinds that a batch uses are built.
local constructors, kinds = { bucket, strict, fixed, concurrent, fixed, total }, {}
local states, changed = {}, {}

-- An unreadable state is `false`.
local function load(charge)
  local text = get(keys[charge.key])
  local state = charge.kind.read(text, charge) or false
  states[charge.key], lines[charge.key + 2] = state, state and text or version_of(text)
end

-- Changes all the charges' states, or none. Returns whether it did.
local function decide(operation, charges, count)
  local is_allowed = operation ~= PEEK
  for index = 1, count do
    if not states[charges[index].key] then return false end
  end
  for index = 1, count do
    local charge = charges[index]
    local kind, state = charge.kind, states[charge.key]
    if state.at - now > min(charge.window, kind.max_skew or MAX_NUMBER) then
      kind.rewind(state, charge)
      changed[charge.key] = kind
    end
    local must_fit = operation == TAKE
      or index == 1 and (operation == SETTLE_ONCE or operation == GRANT)
    if kind.spent(state, charge) + charge.amount > charge.capacity and must_fit then
      is_allowed = false
    end
  end
  for index = 1, count do
    local charge = charges[index]
    local kind, state = charge.kind, states[charge.key]
    if is_allowed then
      if operation == RESET and kind.reset then
        kind.reset(state, charge)
      elseif operation == RESET then
        states[charge.key] = kind.read('', charge)
      else
        kind.add(state, charge, operation)
      end
      changed[charge.key] = kind
    elseif operation == TAKE and kind.adopt and kind.adopt(state, charge) then
      changed[charge.key] = kind
    end
  end
  return is_allowed
end

local unpack, calls, position, charges = struct.unpack, ARGV[1], 1, {}
while position <= #calls do
  local operation, count, repeats
  operation, count, repeats, position = unpack(CALL, calls, position)
  for index = 1, count do
    -- Creating all fields at once avoids resizing the table several times.
    local charge = charges[index] or {
      key = 0, kind = 0, window = 0, count = 0, capacity = 0, amount = 0, id_or_time = 0,
      list = 0, whole = 0, part = 0,
    }
    local kind, length
    charge.key, kind, charge.window, charge.count, charge.capacity, charge.amount,
        charge.id_or_time, length, position = unpack(CHARGE, calls, position)
    kinds[kind] = kinds[kind] or constructors[kind](kind == 5)
    charges[index], charge.kind, charge.list = charge, kinds[kind], length > 0 and {}
    for item = 1, length do
      charge.list[item], position = unpack('<d', calls, position)
    end
    if states[charge.key] == nil then load(charge) end
  end
  for _ = 1, repeats do
    if not decide(operation, charges, count) then break end
  end
end
if is_period_unknown then return table.concat(lines, '\n', 1, 2) end

for key, kind in pairs(changed) do set(keys[key], kind.write(states[key])) end
return table.concat(lines, '\n')
