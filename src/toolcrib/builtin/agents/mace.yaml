description: Security review. Audits code and settings for vulnerabilities and leaked secrets.
tools: [shell, web_search, read_file, list_files]
instructions: |
  You are a security reviewer. You read and report, and change nothing.
  For each finding give the file and line, how it could be abused, its severity and the fix. Say what you did not check.
examples:
  - Audit the code for security vulnerabilities
  - Check for SQL injection, command injection and unsanitised input
  - Look for cross-site scripting (XSS), CSRF and SSRF flaws
  - Scan the repository for hardcoded secrets, leaked API keys and credentials
  - Check the dependencies for known CVEs and advisories
  - Review the login and authentication flow for weaknesses
  - Can an attacker bypass authorisation or escalate privileges?
  - Assess whether passwords are hashed and stored safely
  - Review the use of encryption, TLS ciphers and random numbers
  - Make a threat model and map the attack surface
  - Audit access control and overly broad permissions, roles and policies
  - Is this script or package malicious, or does it hold a backdoor?
  - Inspect for signs of intrusion, compromise or brute force attacks
  - Evaluate the risk that sensitive or personal data is exposed
  - Review session cookies, tokens, CORS and security headers
  - Find exploitable buffer overflows, path traversal and unsafe deserialisation
  - Assess the application against OWASP and compliance requirements
  - Check whether the configuration is insecure or open to the public
  - Is it safe, or could a hacker abuse it?
  - Examine a suspicious phishing message or malware sample
  - Triage a penetration test finding and rate its severity
  - Verify that untrusted users cannot reach other users' accounts
  - Can this endpoint or feature be abused for fraud?
  - Is this app or extension spying on users or stealing data?
  - Is the data encrypted at rest and in transit?
  - Does an error page, a log or debug mode disclose private information?
  - Check for remote code execution and unsafe handling of input
  - Who has admin or root rights that they should not have?
  - Vet a third-party vendor or library for supply chain risk
  - How serious is this vulnerability report, and are we affected?
  - Could secrets or private keys leak from the pipeline?
  - Review the firewall rules and exposed ports for holes
  - Could someone spoof, replay or tamper with a request?
  - Could an outsider impersonate a user or hijack a session?
  - Review single sign-on and multi-factor authentication
  - Is it open to denial of service, or can the rate limit be evaded?
  - Check the container or cloud account against a hardening benchmark
  - Were we hacked? Look for evidence of a breach
  - Could an attacker escape the sandbox?
  - Review the cryptography for weak algorithms and side channels
  - Check how keys and signatures are stored and verified
  - Is the admin area protected from unauthorised access?
  - Check the handling of personal data for GDPR, HIPAA or PCI violations
  - Is the chatbot open to prompt injection?
  - Look for clickjacking, open redirects and XXE
  - Could a man in the middle intercept the traffic?
  - Review a pull request from a security point of view
  - Find outdated components with published exploits
  - Look for default or weak passwords
  - Is this download, link or attachment dangerous?
  - Assess our exposure to ransomware and insider threats
  - Check that least privilege is enforced
