-- The first result wins. Returns the job's status, and whether it has this result.
local job, result, code, actor = jobs.current(args[1]), args[2], args[3], args[4]
local status = code == '' and 'succeeded' or 'failed'
if not job then return {'missing', false} end
if job.open then jobs.close(job, status, result, code, actor) end
return {job.status, job.status == status and redis.call('HGET', job.key, 'result') == result}
