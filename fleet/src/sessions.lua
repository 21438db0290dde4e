-- Takes saved sessions out, so that each is given once. For each key: its value or nil, and the milliseconds it had left.
local taken = {}
for _, key in ipairs(KEYS) do
    taken[#taken + 1] = call('GET', key)
    taken[#taken + 1] = math.max(0, call('PTTL', key))
    call('DEL', key)
end
return taken
