"""`onset import`: from CronJobs to Pipelines and Schedules."""
