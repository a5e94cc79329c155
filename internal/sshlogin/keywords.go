package sshlogin

import (
	"slices"
	"strings"
)

// The values here are as "ssh -G" prints them. It leaves out a keyword that its
// version lacks, which so never reaches a command line.

// programKeywords have a part in security or in reaching a host, and only the
// ssh program can honour them. Each is given with its harmless value.
var programKeywords = []struct{ name, off string }{
	{"RevokedHostKeys", "none"},
	{"BindAddress", "none"},
	{"BindInterface", "none"},
	{"ProxyUseFdpass", "no"},
}

// sessionKeywords are for a person's session, and a daemon's link does without
// them. Some would break it, and forwardings would collide between hosts.
var sessionKeywords = []struct{ name, off string }{
	{"RemoteCommand", "none"},
	{"SessionType", "default"},
	{"StdinNull", "no"},
	{"ForkAfterAuthentication", "no"},
	{"ChannelTimeout", "none"},
	{"ControlPersist", "no"},
	{"PermitLocalCommand", "no"},
	{"ForwardAgent", "no"},
	{"ForwardX11", "no"},
	{"Tunnel", "false"},
}

// applyKeywords takes the settings that decide who logs in, and what is left out.
func (s *settings) applyKeywords(values map[string]string) {
	isSet := func(name, off string) bool {
		value, ok := values[strings.ToLower(name)]
		return ok && value != off
	}
	for _, k := range sessionKeywords {
		if isSet(k.name, k.off) {
			s.overrides, s.unused = append(s.overrides, k.name+"="+k.off), append(s.unused, k.name)
		}
	}
	for _, name := range []string{"LocalForward", "RemoteForward", "DynamicForward", "SetEnv"} {
		if isSet(name, "") {
			s.unused = append(s.unused, name)
		}
	}
	if _, ok := values["logverbose"]; ok {
		s.overrides = append(s.overrides, "LogVerbose=*:"+authLogger+"():*")
	}

	preferred, limited := values["preferredauthentications"]
	for _, m := range []struct {
		method  string
		enabled bool
	}{
		{byKey, !slices.Contains([]string{"no", "false"}, values["pubkeyauthentication"])},
		{byHost, isSet("HostbasedAuthentication", "no")},
		{byKerberos, isSet("GSSAPIAuthentication", "no")},
		{byQuestions, isSet("KbdInteractiveAuthentication", "no") && !isSet("BatchMode", "no")},
	} {
		if m.enabled && (!limited || slices.Contains(strings.Split(preferred, ","), m.method)) {
			s.methods = append(s.methods, m.method)
		}
	}
	s.kerberosKeyExchange = isSet("GSSAPIKeyExchange", "no")
	s.hasKnownHostsCommand = isSet("KnownHostsCommand", "none")
	s.hasControlPath = isSet("ControlPath", "none")
	s.hasKeyProvider = isSet("PKCS11Provider", "none")
	s.trustsDNS = values["verifyhostkeydns"] == "true" || values["verifyhostkeydns"] == "yes"
	s.trustsLoopback = isSet("NoHostAuthenticationForLocalhost", "no")

	_, rekeyTime, _ := strings.Cut(values["rekeylimit"], " ")
	switch {
	case !s.mayUse(byKey):
		s.programReason = "the ssh config rules out keys"
	case s.mayUse(byKerberos) && isSet("GSSAPIDelegateCredentials", "no"): // the home may need the ticket
		s.programReason = "the ssh config sets GSSAPIDelegateCredentials"
	case rekeyTime != "" && rekeyTime != "0":
		s.programReason = "the ssh config sets a time in RekeyLimit"
	}
	for _, k := range programKeywords {
		if isSet(k.name, k.off) {
			s.programReason = "the ssh config sets " + k.name
		}
	}
}

// mayUse reports whether the config allows a method of authentication.
func (s *settings) mayUse(method string) bool { return slices.Contains(s.methods, method) }
