"""The command line: parse, call a job, report. Jobs are imported only when they run."""
