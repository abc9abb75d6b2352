return redis.call('ZRANGE', prefix .. ':members', clock.now(), '+inf', 'BYSCORE')
