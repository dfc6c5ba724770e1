-- Issues, tasks, files, debates and the rest: see records.py.
CREATE TABLE records (
  number INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL, id TEXT NOT NULL,
  workspaceId TEXT NOT NULL REFERENCES workspaces, parentId TEXT, readers TEXT, record TEXT NOT NULL,
  UNIQUE (kind, id)
);
CREATE INDEX records_by_workspace ON records (kind, workspaceId);
CREATE INDEX records_by_parent ON records (kind, parentId);
CREATE INDEX records_with_readers ON records (number) WHERE readers IS NOT NULL;

-- An event's second name, and the record whose readers may see it.
ALTER TABLE events ADD COLUMN alias TEXT;
ALTER TABLE events ADD COLUMN about INTEGER;

-- A job ends with the key that sent it. For older jobs, that is the key that their node then had.
ALTER TABLE jobs ADD COLUMN keyId TEXT REFERENCES keys;
UPDATE jobs SET keyId = (
  SELECT id FROM keys
  WHERE (keys.workspaceId, keys.nodeId) = (jobs.workspaceId, jobs.agentName) AND keys.createdAt <= jobs.createdAt
    AND (revokedAt IS NULL OR revokedAt >= jobs.createdAt)
  ORDER BY keys.createdAt DESC
);

-- A key that had every default scope gets the two new ones. A narrower key stays as narrow.
UPDATE keys SET scopes = json_insert(scopes, '$[#]', 'ops:issues:comment', '$[#]', 'ops:issues:file')
WHERE 7 = (
  SELECT count(*) FROM json_each(scopes) WHERE value IN (
    'compute:dispatch', 'harness:run', 'ops:agent:telemetry', 'ops:swarm:read', 'ops:swarm:work',
    'runs:read', 'runs:write'
  )
);
