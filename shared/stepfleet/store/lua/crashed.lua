-- Queues a run whose cell died under a worker that lived to say so.
local run, fence, alone = unpack(args)
local state = redis.call('HMGET', run, 'fence', 'status')
if state[1] ~= fence or state[2] ~= 'running' then return end
redis.call('HINCRBY', run, 'lapses', 1)
redis.call('HINCRBY', run, alone == '1' and 'kills' or 'crashes', 1)
ready.resume(run)
