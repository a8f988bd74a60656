-- Runners check their own results, so the tests that are running cannot be finished.
UPDATE runs SET state = 'done', failure = 'the test was abandoned' WHERE state != 'done';
UPDATE tests SET state = 'abandoned', expires = 0 WHERE state = 'running';
DROP TABLE test_tensors;

-- A test's inputs and expected results (as run 0), and the results of the run that the others must
-- agree with, in the parts of cli/tensor_parts.h. They go when the test ends.
CREATE TABLE test_parts (
    test INTEGER NOT NULL,
    run INTEGER NOT NULL,
    part INTEGER NOT NULL,
    bytes BLOB NOT NULL,
    UNIQUE (test, run, part)
) STRICT;

-- JSON: the type of each result that the run left in test_parts, or null.
ALTER TABLE runs ADD COLUMN shared TEXT;
-- The distance of its results from the baseline's: see tolerance_drift.
ALTER TABLE runs ADD COLUMN drift REAL;
