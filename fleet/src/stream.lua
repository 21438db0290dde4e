-- The fleet's stream. An entry is a batch of messages, and has the id of its last: EPOCH-NUMBER.
-- A stream that is found missing is begun again in a new epoch, which every host sees as a loss.
local stream, state, host_key = KEYS[1], KEYS[2], KEYS[3]
local LIMIT, OVERHEAD, DAY = 16 * 1024 * 1024, 256, 86400 * 1000000
local action = ARGV[1]
local is_there = call('XLEN', stream) > 0 and call('EXISTS', state) == 1

local function trim(limit)
    local bytes = tonumber(call('HGET', state, 'bytes'))
    while bytes > limit and call('XLEN', stream) > 1 do
        local oldest = call('XRANGE', stream, '-', '+', 'COUNT', 1)[1]
        call('XDEL', stream, oldest[1])
        bytes = call('HINCRBY', state, 'bytes', -#oldest[2][6] - OVERHEAD)
    end
end

-- Only a script's first write is refused by a full Redis, so this comes first. Having made room, it returns
-- 0, and the caller tries again.
if is_there and action ~= 'look' then
    local refusal = redis.pcall('HSETNX', state, 'number', 0)
    if type(refusal) == 'table' then
        if not refusal.err:find('OOM') or call('XLEN', stream) == 1 then call('HSETNX', state, 'number', 0) end
        trim(call('HGET', state, 'bytes') / 2)
        return 0
    end
end

local now = clock()

local function begin_epoch()
    local epoch = text(math.max(now, (call('HGET', state, 'epoch') or 0) + 1))
    call('DEL', stream)
    call('XADD', stream, epoch .. '-0', 'origin', '', 'time', text(now), 'messages', '')
    call('HSET', state, 'epoch', epoch, 'number', 0, 'bytes', OVERHEAD, 'origin', '')
end

local function forget_hosts()
    local fields = call('HGETALL', state)
    for place = 1, #fields, 2 do
        local seen = fields[place]:find('^host:') and fields[place + 1]:match(' (%d+)$')
        if seen and now - seen > DAY then call('HDEL', state, fields[place]) end
    end
end

-- A host's last serial number is in the state, which is not evicted before other keys. In format 1 it has a
-- key of its own.
local function append(host, serial, count, messages)
    local origin, last = host .. ':' .. serial, call('HGET', state, 'host:' .. host)
    if not last then forget_hosts() end
    if tonumber(last and last:match('^%d+') or call('GET', host_key) or 0) >= tonumber(serial) then return 1 end
    local own = call('HMGET', state, 'epoch', 'origin')
    local id = own[1] .. '-' .. text(call('HINCRBY', state, 'number', count))
    call('XADD', stream, id, 'origin', origin, 'time', text(now), 'messages', messages, 'follows', own[2] or '')
    call('HSET', state, 'origin', origin, 'host:' .. host, serial .. ' ' .. text(now))
    if call('HINCRBY', state, 'bytes', #messages + OVERHEAD) > LIMIT then trim(LIMIT) end
    return 1
end

-- After a failover, or a restart from an old file, the stream may lack what a host has already read.
local function look(epoch, number, origin)
    local own = call('HMGET', state, 'epoch', 'number', 'origin')
    if own[1] == epoch and (own[2] ~= number or own[3] ~= origin) then
        local entry = call('XREVRANGE', stream, epoch .. '-' .. number, '-', 'COUNT', 1)[1]
        if tonumber(own[2]) < tonumber(number) or (entry and entry[2][2] ~= origin) then begin_epoch() end
    end
    own = call('HMGET', state, 'epoch', 'number')
    return { own[1], own[2], text(now) }
end

if not is_there then begin_epoch() end
if action == 'append' then return append(unpack(ARGV, 2)) end
if action == 'look' then return look(unpack(ARGV, 2)) end
return 1
