-- Decides the commonest batch, in which every call takes from one bucket. It follows `common.lua`.
--
-- ARGV[1]  For each key: the window, count, capacity and cost, and how many calls have those.
-- luacheck: read globals floor format get keys lines now read_bucket refilled set version_of
-- luacheck: ignore 122

local unpack, terms = struct.unpack, ARGV[1]
for index = 1, #keys do
  local window, count, capacity, cost, calls = unpack('<ddddd', terms, index * 40 - 39)
  local text = get(keys[index])
  local whole, part, rate, at = read_bucket(text, window)
  lines[index + 2] = whole and text or version_of(text)
  if whole then
    local is_rewound = at - now > window
    local has_new_rate = count ~= rate and whole + part > 0
    if at < now then whole, part = refilled(whole, part, now - at, rate, window) end
    local room = part > 0 and capacity - whole - 1 or capacity - whole
    if room >= cost or has_new_rate or is_rewound then
      if is_rewound or at < now or whole + part == 0 then at = now end
      if room >= cost or has_new_rate then rate = count end
      if room < calls * cost then calls = room > 0 and floor(room / cost) or 0 end
      whole = whole + calls * cost
      local lifetime = at - now + (whole * window + part) / rate
      set(keys[index], format('1 b %d %d %d %d', whole, part, rate, at), lifetime)
    end
  end
end
return table.concat(lines, '\n')
