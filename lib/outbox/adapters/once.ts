/** Apps may give one pool or connection to several adapters, and it must be patched only once. */
export function onceForEach<Target extends object>(
  patch: (target: Target) => void,
): (target: Target) => void {
  const patched = new WeakSet<Target>();
  return (target) => {
    if (patched.has(target)) return;
    patched.add(target);
    patch(target);
  };
}
