-- The fleet's stream. An entry is a batch of messages, and has the id of its last: EPOCH-NUMBER.
-- A stream that is found missing is begun again in a new epoch, which every host sees as a loss.
local stream, state, host = KEYS[1], KEYS[2], KEYS[3]
local LIMIT, OVERHEAD, DAY = 16 * 1024 * 1024, 256, 86400
local time = redis.call('TIME')
local now = time[1] .. string.format('%06d', time[2])

local function begin_epoch()
    redis.call('DEL', stream)
    redis.call('XADD', stream, now .. '-0', 'origin', '', 'time', now, 'messages', '')
    redis.call('HSET', state, 'epoch', now, 'number', 0, 'bytes', OVERHEAD)
end

local function append(origin, serial, count, messages)
    if tonumber(redis.call('GET', host) or 0) >= tonumber(serial) then return 0 end
    local number = redis.call('HINCRBY', state, 'number', count)
    local id = redis.call('HGET', state, 'epoch') .. string.format('-%.0f', number)
    redis.call('XADD', stream, id, 'origin', origin, 'time', now, 'messages', messages)
    redis.call('SET', host, serial, 'EX', DAY)
    local bytes = redis.call('HINCRBY', state, 'bytes', #messages + OVERHEAD)
    while bytes > LIMIT and redis.call('XLEN', stream) > 1 do
        local oldest = redis.call('XRANGE', stream, '-', '+', 'COUNT', 1)[1]
        redis.call('XDEL', stream, oldest[1])
        bytes = redis.call('HINCRBY', state, 'bytes', -#oldest[2][6] - OVERHEAD)
    end
    return 1
end

-- After a failover, or a restart from an old file, the stream may lack what a host has already read.
local function look(epoch, number, origin)
    local own = redis.call('HMGET', state, 'epoch', 'number')
    if own[1] == epoch then
        local entry = origin and redis.call('XREVRANGE', stream, epoch .. '-' .. number, '-', 'COUNT', 1)[1]
        if tonumber(own[2]) < tonumber(number) or (entry and entry[2][2] ~= origin) then begin_epoch() end
    end
    own = redis.call('HMGET', state, 'epoch', 'number')
    return { own[1], own[2], now }
end

if redis.call('XLEN', stream) == 0 or redis.call('EXISTS', state) == 0 then begin_epoch() end
if ARGV[1] == 'append' then return append(unpack(ARGV, 2)) end
return look(unpack(ARGV, 2))
