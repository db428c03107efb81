"""The store's tables. A released migration is never edited: a change is a new one, with a new fixture."""

# Paths are BLOBs, because a command may make names that are not UTF-8.
_VERSION_1 = """
CREATE TABLE instance (id TEXT NOT NULL, boot_id TEXT NOT NULL, grant_key BLOB);
INSERT INTO instance VALUES (lower(hex(randomblob(6))), '', NULL);
CREATE TABLE codebases (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    owner_id TEXT NOT NULL,
    created_ns INTEGER NOT NULL,
    updated_ns INTEGER NOT NULL,
    size INTEGER NOT NULL,
    file_count INTEGER NOT NULL,
    tenant TEXT NOT NULL,
    parent INTEGER  -- Set for a branch, whose name is its role, and whose entries of kind 0 are removals.
);
CREATE TABLE entries (
    codebase INTEGER NOT NULL REFERENCES codebases ON DELETE CASCADE,
    path BLOB NOT NULL,
    kind INTEGER NOT NULL,
    mode INTEGER NOT NULL,
    mtime_ns INTEGER NOT NULL,
    size INTEGER NOT NULL,
    content BLOB NOT NULL,
    blob TEXT NOT NULL,
    PRIMARY KEY (codebase, path)
) WITHOUT ROWID;
CREATE TABLE kept_versions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    codebase INTEGER NOT NULL REFERENCES codebases ON DELETE CASCADE,
    path BLOB NOT NULL,
    reason TEXT NOT NULL,
    sandbox_id TEXT NOT NULL,
    kept_ns INTEGER NOT NULL,
    blob TEXT NOT NULL
);
CREATE INDEX kept_by_codebase ON kept_versions (codebase);
CREATE TABLE unsynced (  -- Entries whose blobs may not be on the disk yet. Kind -1 drops one.
    codebase INTEGER NOT NULL REFERENCES codebases ON DELETE CASCADE,
    path BLOB NOT NULL,
    kind INTEGER NOT NULL,
    mode INTEGER NOT NULL,
    mtime_ns INTEGER NOT NULL,
    size INTEGER NOT NULL,
    content BLOB NOT NULL,
    blob TEXT NOT NULL,
    generation INTEGER NOT NULL,  -- This and the rest describe the codebase after that commit.
    updated_ns INTEGER NOT NULL,
    total_size INTEGER NOT NULL,
    file_count INTEGER NOT NULL,
    PRIMARY KEY (codebase, generation, path)
) WITHOUT ROWID;
CREATE TABLE sandboxes (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    record BLOB NOT NULL,  -- A sandbox.v1.Sandbox message.
    view TEXT NOT NULL  -- The view under its workspace. Empty once all its changes are published.
);
CREATE TABLE isolations (
    sandbox_id TEXT PRIMARY KEY,
    head INTEGER NOT NULL,
    base INTEGER NOT NULL,
    origin TEXT NOT NULL
) WITHOUT ROWID;
CREATE TABLE snapshots (
    id TEXT PRIMARY KEY,
    sandbox_id TEXT NOT NULL,
    head INTEGER NOT NULL,
    base INTEGER NOT NULL,
    created_ns INTEGER NOT NULL,
    private_bytes INTEGER NOT NULL,
    private_files INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TABLE spent_grants (id TEXT PRIMARY KEY, expires_ns INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE manifests (
    sandbox_id TEXT NOT NULL,
    path BLOB NOT NULL,
    seen TEXT NOT NULL,  -- JSON; null where the sandbox removed the path.
    PRIMARY KEY (sandbox_id, path)
) WITHOUT ROWID;
"""

MIGRATIONS = [_VERSION_1]
