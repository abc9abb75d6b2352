-- Stores a cancel. Returns whether a worker has ever had the run.
local run = args[1]
local status, fence = unpack(redis.call('HMGET', run, 'status', 'fence'))
if runs.is_live(status) then cancels.request(run) end
return fence and 1 or 0
