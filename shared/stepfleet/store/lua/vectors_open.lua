-- The epoch of a thread's vectors. A thread that is gone gets no key again.
local key, thread, fresh = unpack(args)
if redis.call('EXISTS', thread) == 1 then redis.call('HSETNX', key, 'epoch', fresh) end
return redis.call('HGET', key, 'epoch') or fresh
