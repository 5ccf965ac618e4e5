const ORPHAN_MS = 30_000;

/** Tells the runner that this process works, and closes it when the runner lets go of it or dies. */
export function reportReady(close: () => Promise<unknown>): void {
  const onDisconnect = () => {
    setTimeout(() => process.exit(1), ORPHAN_MS).unref();
    void close();
  };
  if (!process.connected) return onDisconnect();
  process.once('disconnect', onDisconnect);
  process.send!('ready');
}
