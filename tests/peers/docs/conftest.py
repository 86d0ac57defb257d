from jobs import jobs as jobs
