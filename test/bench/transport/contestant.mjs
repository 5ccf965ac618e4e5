// Runs one contestant and reports its figures. The stage then ends the process.
const { contestant, ...settings } = JSON.parse(process.argv[2]);
const [side, name] = contestant.split('.');
process.on('disconnect', () => process.exit());
const contestants = await import(`./${side}.mjs`);
process.send((await contestants[name](settings)) ?? 'ready');
