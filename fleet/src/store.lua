-- The store. Its keys have no time to live of Redis' own, so that a volatile-* policy evicts none of them.
--
-- KEYS[1]  a hash of the values; its field '' has the bytes that are used
-- KEYS[2]  a sorted set of the keys, all with the score 0
-- KEYS[3]  a sorted set of the keys that expire, by when, in milliseconds
local values, keys, expiries = KEYS[1], KEYS[2], KEYS[3]
local action, overhead = ARGV[1], tonumber(ARGV[2])

local time
local function now()
    time = time or math.floor(clock() / 1000)
    return time
end

-- A key's value and its expiry, unless that has passed.
local function live(key)
    local value = call('HGET', values, key)
    local expiry = value and call('ZSCORE', expiries, key)
    if expiry and tonumber(expiry) <= now() then return false, false end
    return value, expiry
end

local function cost(key, value) return value and #key + #value + overhead or 0 end
local function used() return tonumber(call('HGET', values, '') or 0) end

-- Gives a key this value and expiry, or none. A full Redis refuses only a script's first write, and no removal.
local function put(key, value, expiry)
    local before = cost(key, call('HGET', values, key))
    if value then
        call('HSET', values, key, value)
        call('ZADD', keys, 0, key)
    else
        call('HDEL', values, key)
        call('ZREM', keys, key)
    end
    if value and expiry then call('ZADD', expiries, expiry, key) else call('ZREM', expiries, key) end
    local growth = cost(key, value) - before
    if growth ~= 0 then call('HINCRBY', values, '', text(growth)) end
end

-- Returns how many there were.
local function remove_expired(limit)
    if call('ZCARD', expiries) == 0 then return 0 end
    local expired = call('ZRANGEBYSCORE', expiries, '-inf', text(now()), 'LIMIT', 0, limit)
    for _, key in ipairs(expired) do put(key, false) end
    return #expired
end

local function with_usage(outcome) return { outcome, used(), call('ZCARD', keys) } end

if action == 'get' then
    return (live(ARGV[3]))
elseif action == 'sweep' then
    return with_usage(remove_expired(ARGV[3]))
elseif action == 'list' then
    local entries, bytes = {}, 0
    local found = call('ZRANGEBYLEX', keys, '[' .. ARGV[4], '(' .. ARGV[3] .. '\255', 'LIMIT', 0, ARGV[5])
    for seen, key in ipairs(found) do
        local value = live(key)
        if value then
            bytes = bytes + #value
            entries[#entries + 1] = key
            entries[#entries + 1] = value
        end
        if seen >= tonumber(ARGV[5]) or bytes >= tonumber(ARGV[6]) then return { entries, key } end
    end
    return { entries, false }
end

-- A write. No value is empty, so that stands for none. It gives 0 or 1 for whether there was an entry, 2 for a
-- conflict, and 3 if the store is full.
local key, value, lifetime, size = ARGV[3], ARGV[4] ~= '' and ARGV[4], tonumber(ARGV[5]), tonumber(ARGV[6])
local old, expiry = live(key)
if action == 'swap' and (old or '') ~= ARGV[7] then return with_usage(2) end
if action ~= 'swap' or not old then expiry = lifetime and text(now() + lifetime) end
local growth = cost(key, value) - cost(key, old)
while growth > 0 and used() + growth > size do
    if remove_expired(64) == 0 then return with_usage(3) end
end
put(key, value, expiry)
return with_usage(old and 1 or 0)
