-- One singleton's lease, whose value is HOST:FENCE, and its state. All times are milliseconds.
local lease, state = KEYS[1], KEYS[2]
local action, host, length = ARGV[1], ARGV[2] .. ':', ARGV[3]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local holder = redis.call('GET', lease)
local function text(number) return string.format('%.0f', number) end
local function stored(field, default) return tonumber(redis.call('HGET', state, field) or default) end

-- Returns the new fence, or 0 if another host holds the lease, or -1 if Redis may have forgotten one.
local function take(quarantine)
    redis.call('HSETNX', state, 'since', text(now))
    -- On its own host, a lock has shown that the last holder is gone.
    if holder and holder:sub(1, #host) ~= host then return 0 end
    if not holder and math.abs(now - stored('since')) < tonumber(quarantine) then return -1 end
    -- By the clock, so that it still rises after Redis has lost its data.
    local fence = math.max(stored('fence', 0) + 1, now)
    redis.call('HSET', state, 'fence', text(fence), 'since', 0)
    redis.call('SET', lease, host .. text(fence), 'PX', length)
    return fence
end

-- A lease that Redis has forgotten is put back, unless another has been given out since.
local function renew(fence)
    if stored('fence', 0) > tonumber(fence) then return 0 end
    redis.call('HSET', state, 'fence', fence, 'since', 0)
    redis.call('SET', lease, host .. fence, 'PX', length)
    return 1
end

-- Returns when the last call was due, and how long it is until the next. With 0, that is the caller's to make.
local function tick(fence, period, known)
    period = tonumber(period)
    local last = math.min(math.max(stored('last', known or now), tonumber(known or 0)), now)
    local wait = math.max(last + period - now, 0)
    if holder ~= host .. fence then return { last, math.max(wait, 100) } end
    if wait == 0 then last = now - (now - last) % period end
    redis.call('HSET', state, 'last', text(last))
    return { last, wait }
end

if action == 'take' then return take(ARGV[4]) end
if action == 'renew' then return renew(ARGV[4]) end
if action == 'tick' then return tick(unpack(ARGV, 4)) end
return holder == host .. ARGV[4] and redis.call('DEL', lease) or 0
