-- Columns have the names that their values have on the wire.

CREATE TABLE workspaces (id TEXT PRIMARY KEY, name TEXT NOT NULL, createdAt TEXT NOT NULL);

CREATE TABLE keys (
  id TEXT PRIMARY KEY, hash TEXT NOT NULL UNIQUE, name TEXT NOT NULL,
  workspaceId TEXT REFERENCES workspaces, nodeId TEXT, scopes TEXT NOT NULL,
  rateLimitPerMin INTEGER NOT NULL, parentId TEXT REFERENCES keys, createdAt TEXT NOT NULL, revokedAt TEXT
);

CREATE TABLE logins (hash TEXT PRIMARY KEY, keyId TEXT NOT NULL REFERENCES keys, expiresAt TEXT NOT NULL);

-- Both the activity log and what the streams replay.
CREATE TABLE events (
  id INTEGER PRIMARY KEY, workspaceId TEXT NOT NULL REFERENCES workspaces, channel TEXT NOT NULL,
  name TEXT NOT NULL, actor TEXT, action TEXT NOT NULL, detail TEXT NOT NULL, createdAt TEXT NOT NULL,
  line TEXT NOT NULL
);
CREATE INDEX events_by_workspace ON events (workspaceId, id);
CREATE TRIGGER events_stay BEFORE DELETE ON events BEGIN SELECT RAISE(ABORT, 'append only'); END;
CREATE TRIGGER events_hold BEFORE UPDATE ON events BEGIN SELECT RAISE(ABORT, 'append only'); END;

CREATE TABLE runs (
  id TEXT PRIMARY KEY, workspaceId TEXT NOT NULL REFERENCES workspaces, strategyName TEXT NOT NULL,
  run TEXT NOT NULL
);
CREATE INDEX runs_by_workspace ON runs (workspaceId);
CREATE TRIGGER runs_stay BEFORE DELETE ON runs BEGIN SELECT RAISE(ABORT, 'append only'); END;
CREATE TRIGGER runs_hold BEFORE UPDATE ON runs BEGIN SELECT RAISE(ABORT, 'append only'); END;

CREATE TABLE nodes (
  swarmId TEXT NOT NULL REFERENCES workspaces, nodeId TEXT NOT NULL, status TEXT NOT NULL,
  lastSeen TEXT NOT NULL, isPaused INTEGER NOT NULL DEFAULT 0, pauseReason TEXT,
  workload TEXT NOT NULL DEFAULT '{}',
  PRIMARY KEY (swarmId, nodeId)
);

-- nodeId is the lease's holder, and once the frontier is completed, its author.
CREATE TABLE frontiers (
  swarmId TEXT NOT NULL REFERENCES workspaces, id TEXT NOT NULL, title TEXT NOT NULL, domain TEXT,
  description TEXT, priority ANY, status TEXT NOT NULL DEFAULT 'AVAILABLE',
  nodeId TEXT, claimedAt TEXT, expiresAt TEXT, ttlSeconds INTEGER,
  completedAt TEXT, resultsSummary TEXT, metrics TEXT, runId TEXT REFERENCES runs,
  PRIMARY KEY (swarmId, id), FOREIGN KEY (swarmId, nodeId) REFERENCES nodes
);
CREATE INDEX frontiers_by_status ON frontiers (status, swarmId);

CREATE TABLE assistance (
  id TEXT PRIMARY KEY, swarmId TEXT NOT NULL, frontierId TEXT NOT NULL, originatorNodeId TEXT NOT NULL,
  assistingNodeId TEXT, status TEXT NOT NULL, workloadSummary TEXT, createdAt TEXT NOT NULL,
  FOREIGN KEY (swarmId, frontierId) REFERENCES frontiers
);
CREATE INDEX assistance_by_frontier ON assistance (swarmId, frontierId);

-- A frontier has one audit at most. One that expires without a verdict is replaced by the next.
CREATE TABLE audits (
  swarmId TEXT NOT NULL, frontierId TEXT NOT NULL, auditId TEXT NOT NULL, auditorNodeId TEXT NOT NULL,
  expiresAt TEXT NOT NULL, verdict TEXT, notes TEXT, replication TEXT, auditedAt TEXT,
  PRIMARY KEY (swarmId, frontierId), FOREIGN KEY (swarmId, frontierId) REFERENCES frontiers
);

CREATE TABLE scars (
  swarmId TEXT NOT NULL REFERENCES workspaces, scarCode TEXT NOT NULL, name TEXT NOT NULL,
  description TEXT, rootCause TEXT, vetoRule TEXT, forbiddenKeywords TEXT NOT NULL, nodeId TEXT,
  author TEXT NOT NULL, problem TEXT, spec TEXT, createdAt TEXT NOT NULL,
  PRIMARY KEY (swarmId, scarCode)
);
CREATE INDEX scars_by_problem ON scars (swarmId, problem);

CREATE TABLE jobs (
  id TEXT PRIMARY KEY, workspaceId TEXT NOT NULL REFERENCES workspaces, strategyName TEXT NOT NULL,
  kind TEXT NOT NULL, agentName TEXT NOT NULL, nodeId TEXT, priority INTEGER NOT NULL, cores INTEGER NOT NULL,
  timeoutSeconds REAL NOT NULL, settings TEXT NOT NULL, status TEXT NOT NULL, createdAt TEXT NOT NULL,
  startedAt TEXT, endedAt TEXT, durationSeconds REAL, error TEXT, metrics TEXT, runId TEXT REFERENCES runs
);
CREATE INDEX jobs_by_status ON jobs (status);
