-- A shelf's epoch, its first slot and the one after its last. Nothing if it is empty.
local _, slots, vectors = memories.keys(unpack(args))
local first = redis.call('ZRANGE', slots, 0, 0, 'WITHSCORES')[2]
if not first then return end
local epoch, stop = unpack(redis.call('HMGET', vectors, 'epoch', 'stop'))
return {epoch, first, stop}
