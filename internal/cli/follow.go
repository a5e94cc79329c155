package cli

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/golaunch/golaunch/launcher"
)

// An entry is a setting as it was found.
type entry struct {
	name, value string
	label       string // what messages call it; they never show the value, which may be a secret
	released    bool   // the table of flags has it
	ofSite      bool   // from the files of an installation of Open MPI
}

// keyOf returns the name under which the tables of settings have a variable.
func keyOf(variable string) string {
	for _, prefix := range []string{"OMPI_MCA_", "PRTE_MCA_"} {
		if key, ok := strings.CutPrefix(variable, prefix); ok {
			return olderKey(key)
		}
	}
	if variable != strings.ToUpper(variable) {
		return "" // a variable called display is no key
	}
	return variable
}

// olderKey returns Open MPI 4's spelling of a key.
func olderKey(key string) string {
	for newer, older := range map[string]string{"prte_": "orte_", "plm_ssh_": "plm_rsh_"} {
		if rest, ok := strings.CutPrefix(key, newer); ok {
			return older + rest
		}
	}
	return key
}

// flagOfVariable returns the row that a variable stands for, or nil.
func flagOfVariable(name string) *flag {
	for f := range allFlags {
		if strings.Contains(f.env, name) && slices.Contains(strings.Fields(f.env), name) {
			return f
		}
	}
	return nil
}

func entriesOf(pairs []string) (entries []entry) {
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		if strings.Contains(name, "MPI") || strings.HasPrefix(name, "HYDRA_") || strings.HasPrefix(name, "PRTE_") {
			entries = append(entries, entry{name: keyOf(name), value: value, label: name, released: flagOfVariable(name) != nil})
		}
	}
	return entries
}

// applySettings sets what no flag did, from --mca and its kin, variables and
// parameter files, in that order.
func (o *Options) applySettings() error {
	o.fromEnv = true
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(o.settings)) {
		pairs = append(pairs, name+"="+o.settings[name])
	}
	seen := make(map[string]bool)
	o.follow(entriesOf(pairs), seen)
	if err := o.applyVariables(); err != nil {
		return err
	}
	o.follow(entriesOf(o.environ), seen)
	if o.noConf {
		return nil
	}
	site := o.siteFolder()
	o.follow(o.readParameterFiles(site), seen)
	o.warnOfOtherFiles(site)
	return nil
}

// FollowVariables gives a job that has no command line the time limit and remote shell that variables ask for.
func FollowVariables(job *launcher.Job, environ []string) error {
	o, err := Parse(job.Args, environ)
	if err != nil {
		return err
	}
	o.fromEnv = true
	if err := o.applyVariables(); err != nil {
		return err
	}
	if err := o.chooseTransport(nil); err != nil {
		return err
	}
	job.Timeout, job.Transport = o.Job.Timeout, o.Job.Transport
	return nil
}

// follow applies each entry that no earlier one of its name hides, or keeps it for a warning.
func (o *Options) follow(entries []entry, seen map[string]bool) {
	for _, e := range entries {
		if seen[e.name] || e.name == "" {
			continue
		}
		seen[e.name] = true
		if e.value == "" {
			continue
		}
		if s := findSetting(placementSettings, e.name); s != nil && !o.trial.failed && o.followOne(s, e) {
			o.trial.names = append(o.trial.names, e.label)
		}
		if s := findSetting(launchSettings, e.name); s != nil {
			o.followOne(s, e)
		}
		if findSetting(warnedSettings, e.name) != nil {
			o.unfollowed = append(o.unfollowed, e)
		}
	}
}

// warnOfSettings comes when the job is complete, which some warnings depend on.
func (o *Options) warnOfSettings() {
	for _, e := range o.unfollowed {
		s := findSetting(warnedSettings, e.name)
		if !s.isUsual(e.value) && !o.overrides(s.unless, nil) && (s.moot == nil || !s.moot(o, e.value)) {
			o.warnOf(e.label, s.advice)
		}
	}
}

func (o *Options) warnOf(setting, advice string) {
	o.Warnings = append(o.Warnings, setting+" has no effect: "+advice)
}

func findSetting(table []peerSetting, name string) *peerSetting {
	for i, s := range table {
		if strings.Contains(s.names, name) && slices.Contains(strings.Fields(s.names), name) {
			return &table[i]
		}
	}
	return nil
}

func (s *peerSetting) isUsual(value string) bool {
	value = strings.ToLower(strings.ReplaceAll(value, " ", ""))
	if isOff(value) {
		value = "0"
	} else if isOn(value) {
		value = "1"
	}
	return slices.Contains(strings.Fields(s.usual), value) || s.isSwitch() && value == "0"
}

func (s *peerSetting) isSwitch() bool { return s.means != "" && !strings.Contains(s.means, "VALUE") }

func isNonZero(value string) bool {
	n, _ := strconv.Atoi(strings.TrimSpace(value))
	return n != 0
}

// overrides reports whether any of some flags was given, or is among those decided.
func (o *Options) overrides(flags string, decided map[*flag]bool) bool {
	return slices.ContainsFunc(strings.Fields(flags), func(name string) bool {
		f := lookup("-" + name)
		return f != nil && (o.given[f.names] || decided[f])
	})
}

// followOne reports whether it has changed the job.
func (o *Options) followOne(s *peerSetting, e entry) bool {
	name, value, _ := strings.Cut(s.means, " ")
	f := lookup(name)
	if f == nil {
		f = flagOfVariable(name[1:])
	}
	switch {
	case e.released || o.given[f.names] && f.names != "" || o.decided[f] || o.overrides(s.unless, o.decided):
		return false
	case s.defaultHosts && o.inAllocation():
		return false
	case s.isUsual(e.value):
		// A switch that is off leaves the choice open.
		o.decided[f] = strings.Contains(value, "VALUE") && !isOff(e.value)
		return false
	case e.ofSite:
		o.warnOf(e.label, adviceSite+"use "+name+", or copy the line to ~/"+userParameterFile)
		return false
	case s.isSwitch() && !isOn(e.value) && !isNonZero(e.value):
		o.warnOf(e.label, "its value is neither yes nor no; write 1 or 0, and nothing after it")
		return false
	}
	o.fromEnv = !s.combines // under which the setters yield to related flags
	err := f.set(o, strings.ReplaceAll(value, "VALUE", e.value))
	o.fromEnv = true
	if err != nil {
		o.warnOf(e.label, fmt.Sprintf("it stands for %s: %v", name, err))
		return false
	}
	o.decided[f] = true
	o.access.forSSH = o.access.forSSH || name == "--remote-shell"
	o.Followed = append(o.Followed, e.label+" stands for "+name)
	return true
}
