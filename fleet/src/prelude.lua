-- What all scripts begin with.

-- Redis itself names only the line at which its ACL has refused a command.
local function call(command, ...)
    local reply = redis.pcall(command, ...)
    if type(reply) == 'table' and reply.err then error({ err = reply.err .. ' (at ' .. command .. ')' }) end
    return reply
end

local function text(number) return string.format('%.0f', number) end

-- Redis' clock, in microseconds. Many ACLs leave TIME out, and then a key's time to live shows it.
local function clock()
    local time = redis.pcall('TIME')
    if not time.err then return time[1] * 1000000 + time[2] end
    local key, far = KEYS[2] .. ':clock', 2 ^ 46
    call('DEL', key)
    call('SET', key, '')
    call('PEXPIREAT', key, text(far))
    local left = call('PTTL', key)
    call('DEL', key)
    return (far - left) * 1000
end

