-- One singleton's lease. Its holder is HOST:FENCE. All times are milliseconds.
--
-- A key that expires is the first that a full Redis evicts, so the state has the holder and the lease's end.
-- Hosts of format 1 know only the key `lease` and the quarantine from `since`, so those are kept up too.
local lease, state = KEYS[1], KEYS[2]
local action, host, length = ARGV[1], ARGV[2] .. ':', tonumber(ARGV[3])
-- Once a script has written, a full Redis lets it go on. This one needs next to no memory.
call('HDEL', state, '')
local now = math.floor(clock() / 1000)
local function stored(field, default) return tonumber(call('HGET', state, field) or default) end

local holder = call('HGET', state, 'holder')
local is_recorded = holder and tonumber(holder:match(':(%d+)$')) == stored('fence', 0)
if is_recorded then holder = now < stored('until', 0) and holder else holder = call('GET', lease) end

local function grant(fence)
    call('HSET', state, 'fence', fence, 'since', text(now), 'holder', host .. fence, 'until', text(now + length))
    call('SET', lease, host .. fence, 'PX', length)
end

-- Returns the new fence, or 0 if another host holds the lease, or -1 if Redis may have forgotten one.
local function take(quarantine)
    call('HSETNX', state, 'since', text(now))
    -- On its own host, a lock has shown that the last holder is gone.
    if holder and holder:sub(1, #host) ~= host then return 0 end
    if not holder and not is_recorded and stored('fence', 0) > 0 then
        -- The key of a holder of format 1 may have been evicted. Each of its renewals clears `since`.
        if stored('since') == 0 then call('HSET', state, 'since', text(now)) end
        quarantine = length
    end
    if not holder and math.abs(now - stored('since')) < tonumber(quarantine) then return -1 end
    -- By the clock, so that it still rises after Redis has lost its data.
    local fence = math.max(stored('fence', 0) + 1, now)
    grant(text(fence))
    return fence
end

-- A lease that Redis has forgotten is put back, unless another has been given out since.
local function renew(fence)
    if stored('fence', 0) > tonumber(fence) then return 0 end
    grant(fence)
    return 1
end

local function release(fence)
    if holder ~= host .. fence then return 0 end
    call('HSET', state, 'since', 0, 'until', 0)
    return call('DEL', lease)
end

-- Returns when the last call was due, and how long it is until the next. With 0, that is the caller's to make.
local function tick(fence, period, known)
    period = tonumber(period)
    local last = math.min(math.max(stored('last', known or now), tonumber(known or 0)), now)
    local wait = math.max(last + period - now, 0)
    if holder ~= host .. fence then return { last, math.max(wait, 100) } end
    if wait == 0 then last = now - (now - last) % period end
    call('HSET', state, 'last', text(last))
    return { last, wait }
end

return ({ take = take, renew = renew, release = release, tick = tick })[action](unpack(ARGV, 4))
